package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"kafkapush/proxy"
	"kafkapush/proxy/config"
	"kafkapush/proxy/peek"
	"kafkapush/proxy/record"
)

const (
	defaultPeek = 10
	// maxPeek is low because the records are held in memory, to be put in order.
	maxPeek = 10_000
)

// Peek shows some records as the requests that the webhook would get. It sends and commits nothing.
func Peek(ctx context.Context, call Invocation) error {
	var query peek.Query
	var topics []string
	var partitions []int32
	flags := call.newFlags("peek [latest|earliest|TIME|OFFSET|TOPIC:PARTITION:OFFSET]\n  TIME is 2027-01-02T10:00:00Z, or 1h for an hour ago.")
	flags.topics(&topics, "Only these `TOPICS`, with commas between.")
	flags.partitions(&partitions)
	flags.limit(&query.Limit, fmt.Sprintf("Show `N` records: %d by default, %d at most.", defaultPeek, maxPeek))
	arguments, err := flags.parseBetween(0, 1)
	if err != nil {
		return err
	}
	from := append(arguments, "latest")[0]
	var named config.RecordIDs
	if offset, err := strconv.ParseUint(from, 10, 63); err == nil {
		query.Offset = new(int64(offset))
	} else if at, err := parseMoment(from); err == nil {
		query.Start.At = at
	} else if named.EnvDecode(from) == nil && len(named) == 1 {
		topics, partitions, query.Offset = []string{named[0].Topic}, []int32{named[0].Partition}, &named[0].Offset
		query.Limit = cmp.Or(query.Limit, 1)
	} else if query.Start.EnvDecode(from) != nil {
		return flags.mistake(fmt.Sprintf("%q is not latest, earliest, an offset, topic:partition:offset, a time with its zone, or a duration such as 90m", from))
	}
	if query.Limit = cmp.Or(query.Limit, defaultPeek); query.Limit > maxPeek {
		return flags.mistake(fmt.Sprintf("--limit may be %d at most; go on from a later time or offset for more", maxPeek))
	}

	p, err := call.reach(ctx, loadPeek, slog.LevelError)
	if err != nil {
		return err
	}
	defer p.Close()
	if query.Partitions, err = choosePartitions(ctx, p, topics, partitions); err != nil {
		return err
	}
	return call.peek(ctx, p, &query, *flags.json)
}

func loadPeek(environ []string) (*config.Config, []string, error) {
	cfg, warnings, err := config.LoadGroup(environ)
	if err != nil {
		return nil, warnings, err
	}
	return peek.Settings(*cfg), warnings, nil
}

func (call Invocation) peek(ctx context.Context, p *proxy.Parts, query *peek.Query, asJSON bool) error {
	codecs, err := proxy.NewCodecs(p.Config, p.Monitor.Log)
	if err != nil {
		return UsageError{err}
	}
	var recorder peek.Recorder
	options, err := p.DeliveryOptions(codecs, "", &recorder)
	if err != nil {
		return err
	}
	var runs []peek.Run
	bar := progress{out: call.Stderr, troubles: p.Monitor.Troubles, label: "reading partitions", total: int64(len(query.Partitions)), state: func() (int64, string) { return query.Done.Load(), "" }}
	err = bar.watch(ctx, func(ctx context.Context) (err error) {
		runs, err = query.Read(ctx, p.Admin, p.Config.Delivery.BufferBytes)
		return err
	})
	if err != nil {
		return err
	}

	lines := newJSONLines(call.Stdout)
	outcomes, err := recorder.Deliver(ctx, options, runs, func(request peek.Request) error {
		request.URL = config.ShowURL(p.Config.Webhook.URL)
		if asJSON {
			return lines.add(request)
		}
		_, err := call.Stdout.Write(escapeControls([]byte(requestText(request))))
		return err
	})
	if asJSON || err != nil {
		return cmp.Or(lines.flush(), err)
	}
	var counts []string
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		counts = append(counts, fmt.Sprint(outcomes[outcome], " ", strings.ReplaceAll(outcome, "_", " ")))
	}
	summary := "There is no record there."
	if counts != nil {
		summary = "Nothing was sent or committed. Of these records there would be: " + strings.Join(counts, ", ") + "."
	}
	_, err = fmt.Fprintln(call.Stdout, summary)
	return err
}

func requestText(r peek.Request) string {
	text := "# " + record.ID{Topic: r.Topic, Partition: r.Partition, Offset: r.FirstOffset}.String()
	if r.LastOffset > r.FirstOffset {
		text += fmt.Sprint(" to ", r.LastOffset)
	}
	if r.Error != "" {
		return text + " cannot be sent: " + printable(r.Error) + "\n\n"
	}
	text += "\n" + r.Method + " " + r.URL + "\n"
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		for _, value := range r.Headers[name] {
			text += name + ": " + strings.ToValidUTF8(value, string(utf8.RuneError)) + "\n"
		}
	}
	if r.Body == nil {
		return fmt.Sprintf("%s\n(%d bytes that are not text; --json has them in base64)\n\n", text, len(r.BodyBase64))
	}
	return text + "\n" + strings.TrimSuffix(*r.Body, "\n") + "\n\n"
}
