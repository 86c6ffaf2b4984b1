package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"kafkapush/proxy"
	"kafkapush/proxy/config"
	"kafkapush/proxy/control"
	"kafkapush/proxy/record"
)

// seek is what the command was asked for.
type seek struct {
	place      config.Start
	offset     *int64 // in place of place
	topics     []string
	partitions []int32
}

// seekReport is what `seek --json` prints.
type seekReport struct {
	outcome
	running bool

	Group      string `json:"group"`
	Target     string `json:"target"`
	Moved      bool   `json:"moved"`
	Replayed   int64  `json:"replayed"`
	Skipped    int64  `json:"skipped"`
	Partitions []move `json:"partitions"`
}

type move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"` // null with no commit
	To        int64  `json:"to"`
	Change    int64  `json:"change"` // from where delivery would have gone on
	Result    string `json:"result,omitempty"`
}

// Seek shows a move of the group's offsets, and makes it with --yes.
func Seek(ctx context.Context, call Invocation) error {
	var s seek
	flags := call.newFlags("seek earliest|latest|TIME|OFFSET\n  TIME is 2027-01-02T10:00:00Z, or 1h for an hour ago.")
	yes := flags.Bool("yes", false, "Make the move. Without it, the move is only shown.")
	flags.topics(&s.topics, "Only these `TOPICS`, with commas between.")
	flags.partitions(&s.partitions)
	timeout := flags.wait()
	arguments, err := flags.parse(1)
	if err != nil {
		return err
	}
	target, ok := s.aim(arguments[0])
	if !ok {
		return flags.mistake(fmt.Sprintf("%q is not earliest, latest, an offset, a time with its zone, or a duration such as 90m or 48h", arguments[0]))
	}

	p, g, err := call.viewGroup(ctx)
	if err != nil {
		return err
	}
	defer p.Close()
	report := &seekReport{Group: g.Name, Target: target}
	offsets, err := s.plan(ctx, p, g, report)
	if err == nil && *yes {
		err = checkMovable(g, offsets)
	}
	if err == nil && *yes {
		report.outcome, err = call.issue(ctx, g, control.Request{Do: control.Seek, Offsets: offsets, Timeout: *timeout})
	}
	if err != nil {
		return err
	}
	for i, m := range report.Partitions {
		report.Partitions[i].Result = report.results[record.TopicPartition{Topic: m.Topic, Partition: m.Partition}]
	}
	report.Moved, report.running = *yes && report.err() == nil, len(g.Members) > 0
	return errors.Join(flags.print(report), report.err())
}

// checkMovable refuses a move that is known to reach only some of the partitions.
func checkMovable(g *control.Group, offsets map[record.TopicPartition]int64) error {
	const orStop = "; or stop every instance, and seek again"
	if len(g.Members) == 0 {
		return nil
	} else if err := checkControl(g); err != nil {
		return fmt.Errorf("%w"+orStop, err)
	}
	for id := range offsets {
		if !g.Covers(id) {
			return fmt.Errorf("nothing was moved, as no running instance reads %s; narrow the move with --topic"+orStop, id.Topic)
		} else if g.Partition(id).Refused != "" {
			return fmt.Errorf("nothing was moved, as the instance that has %s may not read the group %s; grant its login Read on that and wait 30 s"+orStop, id, g.Name+control.GroupSuffix)
		}
	}
	return nil
}

// aim reads the argument, and words it.
func (s *seek) aim(text string) (target string, ok bool) {
	text = strings.ToLower(text)
	if offset, err := strconv.ParseUint(text, 10, 63); err == nil {
		s.offset = new(int64(offset))
		return fmt.Sprint("offset ", offset), true
	}
	if at, err := parseMoment(text); err == nil {
		s.place.At = at
	} else if s.place.EnvDecode(text) != nil {
		return "", false
	}
	if s.place.At.IsZero() {
		return text, true
	}
	return s.place.At.UTC().Format(time.RFC3339), true
}

// plan fills in the report, and returns the offsets to commit.
func (s *seek) plan(ctx context.Context, p *proxy.Parts, g *control.Group, report *seekReport) (map[record.TopicPartition]int64, error) {
	if s.topics == nil && !p.Config.Pushes() {
		s.topics = g.Topics()
	}
	ids, err := choosePartitions(ctx, p, s.topics, s.partitions)
	if err != nil {
		return nil, err
	}
	logs, err := p.Admin.Logs(ctx, ids)
	offsets := map[record.TopicPartition]int64{}
	if err == nil && s.offset == nil {
		offsets, err = p.Admin.Offsets(ctx, ids, s.place)
	}
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		log := logs[id]
		if s.offset != nil {
			// A commit outside the log would have the whole partition replayed.
			if offsets[id] = *s.offset; *s.offset < log.From || *s.offset > log.To {
				return nil, fmt.Errorf("offset %d is not in %s, which goes from %d to %d; choose another, or narrow the move with --topic and --partition",
					*s.offset, id, log.From, log.To)
			}
		}
		committed, next := position(g, id, log)
		change := offsets[id] - next
		report.Partitions = append(report.Partitions, move{Topic: id.Topic, Partition: id.Partition, From: committed, To: offsets[id], Change: change})
		report.Replayed += max(0, -change)
		report.Skipped += max(0, change)
	}
	return offsets, nil
}

func (r *seekReport) print(out io.Writer) error {
	rows := newTable(out)
	rows.row("TOPIC", "PARTITION", "FROM", "TO", "CHANGE")
	for _, m := range r.Partitions {
		change := "none"
		if m.Change < 0 {
			change = fmt.Sprint("replays ", -m.Change)
		} else if m.Change > 0 {
			change = fmt.Sprint("skips ", m.Change)
		}
		rows.row(m.Topic, m.Partition, m.From, m.To, change)
	}
	rows.row()
	rows.row(fmt.Sprintf("Moving group %s to %s replays %s and skips %d.", r.Group, r.Target, counted(r.Replayed, "record"), r.Skipped))
	switch {
	case r.results == nil:
		rows.row("Nothing was moved. --yes makes the move.")
	case !r.Moved:
		return cmp.Or(rows.flush(), r.outcome.print(out))
	case r.running:
		rows.row("Moved. The instances go on from there, unless they are paused.")
	default:
		rows.row("Moved. The group goes on from there when it next runs.")
	}
	return rows.flush()
}
