package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"kafkapush/proxy"
	"kafkapush/proxy/control"
	"kafkapush/proxy/record"
)

// pauseReport is what `pause --json` and `resume --json` print.
type pauseReport struct {
	outcome
	unknown bool // Kafka knows nothing of the group

	Group      string            `json:"group"`
	Until      time.Time         `json:"until,omitzero"`
	Done       bool              `json:"done"`
	Partitions []partitionResult `json:"partitions"`
}

// Pause stops delivery in the whole group, or in some of its partitions.
func Pause(ctx context.Context, call Invocation) error { return call.setPause(ctx, control.Pause) }

// Resume ends a pause.
func Resume(ctx context.Context, call Invocation) error { return call.setPause(ctx, control.Resume) }

func (call Invocation) setPause(ctx context.Context, do string) error {
	var topics []string
	var numbers []int32
	var length time.Duration
	flags := call.newFlags(do)
	flags.topics(&topics, "Only these `TOPICS`, with commas between.")
	flags.partitions(&numbers)
	timeout := flags.wait()
	flags.Bool("yes", false, "Not needed, since this is undone as easily.")
	if do == control.Pause {
		flags.duration(&length, "for", "End the pause after this `DURATION`, such as 30m.")
	}
	if _, err := flags.parse(0); err != nil {
		return err
	}
	p, g, err := call.viewGroup(ctx)
	if err != nil {
		return err
	}
	defer p.Close()
	request := control.Request{Do: do, Offsets: map[record.TopicPartition]int64{}, Timeout: *timeout}
	switch {
	case topics == nil && numbers == nil:
		request.Scope = control.ScopeGroup
	case numbers == nil:
		request.Scope = control.ScopeTopic
	}
	if topics == nil {
		if topics, err = groupTopics(ctx, p, g); err != nil {
			return err
		}
	}
	ids, err := choosePartitions(ctx, p, topics, numbers)
	if err = errors.Join(err, checkControl(g)); err != nil {
		return err
	}
	for _, id := range ids {
		request.Offsets[id] = 0
	}
	if length > 0 {
		request.Until = time.Now().Add(length).UTC().Round(time.Second)
	}
	done, err := call.issue(ctx, g, request)
	if err != nil {
		return err
	}
	return errors.Join(flags.print(&pauseReport{
		outcome: done, unknown: len(g.Members)+len(g.Commits) == 0,
		Group: g.Name, Until: request.Until, Done: done.err() == nil, Partitions: done.rows(),
	}), done.err())
}

// groupTopics lists the existing topics that the settings name, and those that the group uses or has orders for.
func groupTopics(ctx context.Context, p *proxy.Parts, g *control.Group) (topics []string, err error) {
	names := slices.Concat(p.Config.Kafka.Topics, g.Topics())
	for _, id := range g.Ordered() {
		names = append(names, id.Topic)
	}
	ids, _, err := p.Admin.Partitions(ctx, slices.Compact(slices.Sorted(slices.Values(names))), p.Config.PushesTopic)
	for _, id := range ids {
		topics = append(topics, id.Topic)
	}
	return slices.Compact(topics), err
}

func (r *pauseReport) print(out io.Writer) error {
	err := r.outcome.print(out)
	switch {
	case r.unknown:
		fmt.Fprintf(out, "The group %s has no members and no commits: it has never run, or KAFKA_GROUP is misspelt.\n", printable(r.Group))
	case !r.Until.IsZero():
		fmt.Fprintf(out, "The pause ends at %s, or with `kafkapush resume`.\n", r.Until.Format(time.RFC3339))
	case r.do == control.Pause:
		fmt.Fprintln(out, "`kafkapush resume` ends the pause. Records wait in Kafka for as long as their topic keeps them.")
	}
	return err
}
