package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/broker/group"
	"kafkapush/proxy/record"
)

// Group is a consumer group seen from outside: nothing here joins it. Errors are of type *Fault.
type Group struct {
	client      Client
	coordinator group.Coordinator
}

// Group asks nothing yet.
func (c Client) Group(name string) *Group {
	return &Group{c, group.Coordinator{Cluster: c.Cluster, Group: name}}
}

// Membership is who is in a group now.
type Membership struct {
	State   string // as Kafka names it; "Empty" too for a group that it does not know
	Members []Member
	// Unfit is why kafkapush could not join, if it is known that it could not.
	Unfit error
	// OtherAssignor is the one in use, if it is not ours. Kafka does not tell whether the members offer ours too.
	OtherAssignor string
}

// Member is one consumer of a group.
type Member struct {
	ID, ClientID, Host string
	Partitions         []record.TopicPartition // may be none while the group rebalances
	Topics             []string                // that it subscribes to; likewise
}

// Assignment is a short form of Partitions, such as "orders:0-3,7".
func (m Member) Assignment() string { return group.DescribeAssignment(m.Partitions) }

func (g *Group) query(ctx context.Context, try func() error) error {
	return g.client.query(ctx, "group "+g.coordinator.Group, group.Explain, try)
}

// HasMembers reports whether a Move was refused for that reason.
func HasMembers(err error) bool {
	return group.IsAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress)
}

// Describe asks the group's coordinator.
func (g *Group) Describe(ctx context.Context) (m Membership, err error) {
	err = g.query(ctx, func() (err error) {
		// DescribeGroups takes a group that uses KIP-848 for one that does not exist.
		if m, err = g.describeClassic(ctx); err == nil && len(m.Members) == 0 {
			m, err = g.describeConsumerGroup(ctx, m)
		}
		return err
	})
	slices.SortFunc(m.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	if m.Unfit != nil {
		m.Unfit = g.client.fault("group "+g.coordinator.Group, group.Explain, m.Unfit)
	}
	return m, err
}

func (g *Group) describeClassic(ctx context.Context) (m Membership, err error) {
	request := &kmsg.DescribeGroupsRequest{Groups: []string{g.coordinator.Group}, IncludeAuthorizedOperations: true}
	_, err = group.Ask(ctx, &g.coordinator, &broker.Exchange{Request: request}, g.client.RequestTimeout(), func(r *kmsg.DescribeGroupsResponse) int16 {
		if len(r.Groups) != 1 {
			return kerr.UnknownServerError.Code
		}
		described := r.Groups[0]
		m.State = described.State
		for _, from := range described.Members {
			partitions, _ := group.ParseAssignment(from.MemberAssignment) // none, if it is not a consumer's
			var subscription kmsg.ConsumerMemberMetadata
			_ = subscription.ReadFrom(from.ProtocolMetadata) // likewise
			m.Members = append(m.Members, Member{from.MemberID, from.ClientID, strings.TrimPrefix(from.ClientHost, "/"), partitions, subscription.Topics})
		}
		switch {
		case denies(described.AuthorizedOperations, kmsg.ACLOperationRead):
			m.Unfit = kerr.GroupAuthorizationFailed
		case len(m.Members) > 0 && described.ProtocolType != group.ProtocolType:
			m.Unfit = kerr.InconsistentGroupProtocol
		case len(m.Members) > 0 && described.Protocol != group.Assignor.ProtocolName():
			m.OtherAssignor = described.Protocol
		}
		return described.ErrorCode
	})
	return m, err
}

// describeConsumerGroup adds to what describeClassic found. A broker without KIP-848 gives no groups.
func (g *Group) describeConsumerGroup(ctx context.Context, m Membership) (Membership, error) {
	if m.State == "Dead" {
		m.State = "Empty"
	}
	request := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.coordinator.Group}, IncludeAuthorizedOperations: true}
	_, err := group.Ask(ctx, &g.coordinator, &broker.Exchange{Request: request}, g.client.RequestTimeout(), func(r *kmsg.ConsumerGroupDescribeResponse) int16 {
		if len(r.Groups) == 0 {
			return 0
		}
		described := r.Groups[0]
		if described.ErrorCode == 0 {
			m.State = described.State
		}
		for _, from := range described.Members {
			member := Member{ID: from.MemberID, ClientID: from.ClientID, Host: strings.TrimPrefix(from.ClientHost, "/"), Topics: from.SubscribedTopics}
			for _, t := range from.Assignment.TopicPartitions {
				for _, partition := range t.Partitions {
					member.Partitions = append(member.Partitions, record.TopicPartition{Topic: t.Topic, Partition: partition})
				}
			}
			m.Members = append(m.Members, member)
		}
		if denies(described.AuthorizedOperations, kmsg.ACLOperationRead) {
			m.Unfit = kerr.GroupAuthorizationFailed
		}
		return described.ErrorCode
	})
	if group.IsAny(err, kerr.GroupIDNotFound, kerr.UnsupportedVersion) {
		return m, nil
	}
	return m, err
}

// Commits returns all of the group's commits, on any topic.
func (g *Group) Commits(ctx context.Context) (commits map[record.TopicPartition]record.Progress, err error) {
	err = g.query(ctx, func() (err error) {
		commits, _, err = g.coordinator.Committed(ctx, nil)
		return err
	})
	return commits, err
}

// Move commits from outside the group, which Kafka refuses while it has members.
func (g *Group) Move(ctx context.Context, to map[record.TopicPartition]record.Progress) error {
	commits := map[record.TopicPartition]group.OffsetCommit{}
	for id, progress := range to {
		commits[id] = group.OffsetCommit{Progress: progress, TopicID: cmp.Or(g.client.Metadata().Topics[id.Topic], new(broker.Topic)).ID}
	}
	err := g.commit(ctx, commits)
	if HasMembers(err) {
		return &Fault{"group " + g.coordinator.Group + ": it has members", "stop them first", err}
	}
	return err
}

func (g *Group) commit(ctx context.Context, commits map[record.TopicPartition]group.OffsetCommit) error {
	return g.query(ctx, func() error {
		_, err := g.coordinator.Commit(ctx, group.Outsider, commits)
		return err
	})
}

// Metadata returns that of all the group's commits, as it is stored.
func (g *Group) Metadata(ctx context.Context) (all map[record.TopicPartition]string, err error) {
	err = g.query(ctx, func() (err error) {
		all, err = g.coordinator.Metadata(ctx)
		return err
	})
	return all, err
}

// StoreMetadata keeps a text for each of some partitions, in a group that has no other use. Their offset
// is -1, for which lag monitors show no lag; or 0, where a service takes -1 for no commit at all.
func (g *Group) StoreMetadata(ctx context.Context, texts map[record.TopicPartition]string) (err error) {
	for _, offset := range []int64{-1, 0} {
		commits := map[record.TopicPartition]group.OffsetCommit{}
		for id, text := range texts {
			commits[id] = group.OffsetCommit{Offset: offset, Metadata: text}
		}
		if err = g.commit(ctx, commits); err != nil && !group.IsAny(err, kerr.OffsetOutOfRange, kerr.InvalidRequest, kerr.UnknownServerError) {
			return err
		} else if err != nil {
			continue
		}
		stored, readErr := g.Metadata(ctx)
		maps.DeleteFunc(stored, func(id record.TopicPartition, _ string) bool { return texts[id] == "" })
		if readErr != nil || len(stored) == len(texts) {
			return readErr
		}
		err = &Fault{"group " + g.coordinator.Group + ": Kafka does not keep its commits' metadata", "stop the instances instead", nil}
	}
	return err
}
