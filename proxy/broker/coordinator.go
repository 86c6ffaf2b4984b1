package broker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/record"
)

// coordinator is the broker that keeps one group, whichever that is now.
type coordinator struct {
	cluster *Cluster
	group   string
	node    atomic.Pointer[node]
}

// identity is who a member is to its coordinator.
type identity struct {
	memberID   string
	generation int32
}

// outsider may commit only while the group has no members.
var outsider = identity{generation: -1}

func (c *coordinator) find(ctx context.Context) (*node, error) {
	if n := c.node.Load(); n != nil {
		return n, nil
	}
	from := c.cluster.layout.Load().from
	if from == nil {
		return nil, kerr.CoordinatorNotAvailable
	}
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorKey = c.group
	response, err := call[*kmsg.FindCoordinatorResponse](ctx, from, request)
	if err != nil {
		c.cluster.refreshSoon()
		return nil, err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return nil, err
	}
	n := c.cluster.node(response.NodeID, response.Host, response.Port)
	c.node.Store(n)
	return n, nil
}

// ask makes a request of the coordinator. code picks the error out of its reply.
func ask[Response kmsg.Response](ctx context.Context, c *coordinator, x *exchange, timeout time.Duration, code func(Response) int16) (response Response, err error) {
	n, err := c.find(ctx)
	if err != nil {
		return response, err
	}
	reply, err := n.do(ctx, x, timeout)
	if err != nil {
		c.node.CompareAndSwap(n, nil)
		return response, err
	}
	response = reply.(Response)
	err = kerr.ErrorForCode(code(response))
	if errors.Is(err, kerr.NotCoordinator) || errors.Is(err, kerr.CoordinatorNotAvailable) {
		c.node.CompareAndSwap(n, nil)
	}
	return response, err
}

// committed returns the group's commits for some partitions, or with none for all; those without one are left out.
// With an error, that holds only for the partitions in answered.
func (c *coordinator) committed(ctx context.Context, ids []record.TopicPartition) (commits map[record.TopicPartition]record.Progress, answered map[record.TopicPartition]bool, err error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.RequireStable = c.group, true
	for name, partitions := range byTopic(ids) {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: partitions})
	}
	commits, answered = map[record.TopicPartition]record.Progress{}, map[record.TopicPartition]bool{}
	_, err = ask(ctx, c, &exchange{request: request}, requestTimeout, func(response *kmsg.OffsetFetchResponse) int16 {
		code := response.ErrorCode
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				id := record.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				if answered[id] = response.ErrorCode == 0 && p.ErrorCode == 0; !answered[id] {
					code = cmp.Or(code, p.ErrorCode)
				} else if p.Offset >= 0 {
					commits[id] = progressOf(&p)
				}
			}
		}
		return code
	})
	if errors.Is(err, kerr.GroupIDNotFound) {
		err = nil
	}
	return commits, answered, err
}

// progressOf trusts only our own commit's leader epoch. Some clients always
// say 0, which would look like a log that was cut back almost to its start.
func progressOf(commit *kmsg.OffsetFetchResponseTopicPartition) record.Progress {
	if commit.Metadata != nil {
		if ahead, ours := decodeAhead(commit.Offset, *commit.Metadata); ours {
			return record.Progress{Offset: commit.Offset, Ahead: ahead, Term: record.TermOf(commit.LeaderEpoch)}
		}
	}
	return record.Progress{Offset: commit.Offset}
}

// offsetCommit is what is to be committed for one partition.
type offsetCommit struct {
	record.Progress
	// topicID has brokers from 4.2 on refuse the offset if the topic has been made anew.
	topicID [16]byte
}

// commit returns each partition's own result, and one of the errors among them.
func (c *coordinator) commit(ctx context.Context, who identity, commits map[record.TopicPartition]offsetCommit) (map[record.TopicPartition]error, error) {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.MemberID, request.Generation = c.group, who.memberID, who.generation
	x, names := &exchange{request: request}, map[[16]byte]string{}
	for name, partitions := range byTopic(slices.Collect(maps.Keys(commits))) {
		t := kmsg.OffsetCommitRequestTopic{Topic: name}
		for _, partition := range partitions {
			commit := commits[record.TopicPartition{Topic: name, Partition: partition}]
			p := kmsg.NewOffsetCommitRequestTopicPartition()
			p.Partition, p.Offset, p.LeaderEpoch, p.Metadata = partition, commit.Offset, commit.Term.Epoch(), new(encodeAhead(commit.Progress))
			t.TopicID, t.Partitions = commit.topicID, append(t.Partitions, p)
		}
		names[t.TopicID] = name
		request.Topics = append(request.Topics, t)
	}
	_, x.byName = names[[16]byte{}]

	results := map[record.TopicPartition]error{}
	// The broker waits up to 5 s for its replicas.
	_, err := ask(ctx, c, x, requestTimeout+time.Second, func(response *kmsg.OffsetCommitResponse) (code int16) {
		for _, t := range response.Topics {
			if t.Topic == "" {
				t.Topic = names[t.TopicID]
			}
			for _, p := range t.Partitions {
				results[record.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = kerr.ErrorForCode(p.ErrorCode)
				if p.ErrorCode != 0 {
					code = p.ErrorCode
				}
			}
		}
		return code
	})
	return results, err
}
