package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"kafkapush/proxy"
	"kafkapush/proxy/config"
	"kafkapush/proxy/control"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
)

// releaseReport is what `release --json` prints.
type releaseReport struct {
	outcome
	plan string

	Group      string            `json:"group"`
	Drop       bool              `json:"drop"`
	Released   bool              `json:"released"`
	Partitions []releasedRecords `json:"partitions"`
}

// releasedRecords is the offsets from From up to, but not including, To.
type releasedRecords struct {
	Topic     string        `json:"topic"`
	Partition int32         `json:"partition"`
	From      int64         `json:"from"`
	To        int64         `json:"to"`
	Waiting   *monitor.Wait `json:"waiting,omitempty"` // before the release
	Result    string        `json:"result,omitempty"`
}

func (r releasedRecords) id() record.TopicPartition {
	return record.TopicPartition{Topic: r.Topic, Partition: r.Partition}
}

// Release dead-letters one waiting record, or lifts the dead-letter guard for what some topics hold now.
func Release(ctx context.Context, call Invocation) error {
	var topics []string
	var numbers []int32
	flags := call.newFlags("release TOPIC:PARTITION:OFFSET | --topic TOPICS")
	yes := flags.Bool("yes", false, "Do it. Without it, the release is only shown.")
	drop := flags.Bool("drop", false, "Discard the records, and keep no dead letter.")
	flags.topics(&topics, "Lift the dead-letter guard for the records that these `TOPICS` hold now.")
	flags.partitions(&numbers)
	timeout := flags.wait()
	arguments, err := flags.parseBetween(0, 1)
	if err != nil {
		return err
	}
	var named config.RecordIDs
	if len(arguments) == 0 && topics == nil || len(arguments) == 1 && (topics != nil || numbers != nil) {
		return flags.mistake("name one record, or else use --topic")
	} else if len(arguments) == 1 && (named.EnvDecode(arguments[0]) != nil || len(named) != 1) {
		return flags.mistake(fmt.Sprintf("%q is not one record's topic:partition:offset, such as orders:3:41", arguments[0]))
	}

	p, g, err := call.viewGroup(ctx)
	if err != nil {
		return err
	}
	defer p.Close()
	if err := checkControl(g); err != nil {
		return err
	} else if len(g.Members) == 0 {
		return fmt.Errorf("no instance of the group %s is running, and only an instance can release a record", g.Name)
	}
	report := &releaseReport{Group: g.Name, Drop: *drop}
	request := control.Request{Do: control.Lift, Drop: *drop, Offsets: map[record.TopicPartition]int64{}, Timeout: *timeout}
	if named != nil {
		request.Do, request.Offsets[named[0].TopicPartition] = control.Release, named[0].Offset
		err = report.planRecord(g, named[0])
	} else {
		err = report.planTopics(ctx, p, g, topics, numbers, request.Offsets)
	}
	if err == nil && *yes {
		report.outcome, err = call.issue(ctx, g, request)
	}
	if err != nil {
		return err
	}
	for i, row := range report.Partitions {
		report.Partitions[i].Result = report.results[row.id()]
	}
	report.Released = *yes && report.err() == nil
	return errors.Join(flags.print(report), report.err())
}

func (r *releaseReport) fate() string {
	if r.Drop {
		return "dropped, with no copy kept"
	}
	return "dead-lettered"
}

// planRecord refuses a record that is not waiting, since a mistyped offset could cost a good one.
func (r *releaseReport) planRecord(g *control.Group, id record.ID) error {
	state, commit := g.Partition(id.TopicPartition), g.Commits[id.TopicPartition]
	switch {
	case commit.Finished(id.Offset):
		return fmt.Errorf("%s is finished already; `kafkapush status` shows what waits now", id)
	case state.Paused != nil:
		return fmt.Errorf("%s is paused, so no record waits there; run `kafkapush resume` first", id.TopicPartition)
	case state.Waiting == nil:
		return fmt.Errorf("no record has been waiting in %s for more than a moment; `kafkapush status` shows those that have", id.TopicPartition)
	case state.Waiting.Offset != id.Offset:
		r.plan = fmt.Sprintf("The first record that waits there is at offset %d. %s is %s only if it is being refused too.", state.Waiting.Offset, id, r.fate())
	default:
		r.plan = fmt.Sprintf("%s waits: %s. It is to be %s.", id, state.Waiting.Reason, r.fate())
	}
	r.Partitions = []releasedRecords{{Topic: id.Topic, Partition: id.Partition, From: id.Offset, To: id.Offset + 1, Waiting: state.Waiting}}
	return nil
}

func (r *releaseReport) planTopics(ctx context.Context, p *proxy.Parts, g *control.Group, topics []string, numbers []int32, ends map[record.TopicPartition]int64) error {
	ids, err := choosePartitions(ctx, p, topics, numbers)
	if err != nil {
		return err
	}
	logs, err := p.Admin.Logs(ctx, ids)
	var records int64
	for _, id := range ids {
		_, next := position(g, id, logs[id])
		ends[id] = logs[id].To
		records += ends[id] - next
		r.Partitions = append(r.Partitions, releasedRecords{Topic: id.Topic, Partition: id.Partition, From: next, To: ends[id], Waiting: g.Partition(id).Waiting})
	}
	r.plan = fmt.Sprintf("The backlog is %s in %s. Each is still sent, and however many the webhook refuses are %s. Newer records stay guarded.",
		counted(records, "record"), counted(len(ids), "partition"), r.fate())
	return err
}

func (r *releaseReport) print(out io.Writer) error {
	fmt.Fprintln(out, printable(r.plan))
	if r.results == nil {
		fmt.Fprintln(out, "Nothing was released. --yes does it.")
	}
	return r.outcome.print(out)
}
