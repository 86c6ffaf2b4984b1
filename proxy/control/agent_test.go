package control_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/broker/admin"
	"kafkapush/proxy/broker/brokertest"
	"kafkapush/proxy/broker/group"
	"kafkapush/proxy/control"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
)

const (
	name, side = "group", "group.control"
	always     = 1 << 12
)

var orders0 = record.TopicPartition{Topic: "orders"}

// scene is one instance with one partition, on the fake clock. Its fetches get no answer, and show where it would send from.
type scene struct {
	*brokertest.Kafka
	*brokertest.Coordinator
	t       *testing.T
	cluster *broker.Cluster
	agent   *control.Agent
}

func newScene(t *testing.T, test func(t *testing.T, s *scene)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		k := brokertest.New(t, 1)
		k.CreateTopic("orders", 0)
		s := &scene{Kafka: k, Coordinator: brokertest.NewCoordinator(k), t: t}
		s.Assign("orders", 0)
		s.Commit(name, orders0, 50, "")
		brokertest.On(k, func(c *brokertest.Call, _ *kmsg.FetchRequest, _ *kmsg.FetchResponse) { c.Hold(100 * time.Millisecond) })
		s.cluster = k.Connect("KAFKA_TOPICS=orders")
		test(t, s)
	})
}

func (s *scene) start() (stop func()) {
	s.agent = control.NewAgent(s.cluster, group.ConsumerOptions{Group: name, Subscribes: s.Config.PushesTopic, BufferBytes: 1 << 20},
		delivery.Options{Delivery: s.Config.Delivery, Timeout: time.Second, Monitor: s.Monitor})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.agent.Run(ctx, time.Second) })
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	time.Sleep(2 * time.Second)
	return stop
}

func (s *scene) view() *control.Group {
	g, err := control.View(s.t.Context(), admin.Client{Cluster: s.cluster}, name)
	assert.NoError(s.t, err)
	return g
}

func (s *scene) issue(ctx context.Context, g *control.Group, o control.Order) string {
	results, _ := g.Issue(ctx, control.Request{Order: o, Offsets: map[record.TopicPartition]int64{orders0: o.Offset}, Timeout: time.Minute, Waiting: func(int) {}})
	return results[orders0]
}

func (s *scene) order(o control.Order) string { return s.issue(s.t.Context(), s.view(), o) }

// abandon gives an order from a command that dies at once.
func (s *scene) abandon(o control.Order) {
	ctx, kill := context.WithTimeout(s.t.Context(), time.Millisecond)
	defer kill()
	s.issue(ctx, s.view(), o)
}

func (s *scene) status() monitor.PartitionStatus {
	var status monitor.Status
	s.agent.Describe(&status)
	require.Len(s.t, status.Partitions, 1)
	return status.Partitions[0]
}

func (s *scene) fetches() int { return len(brokertest.Requests[*kmsg.FetchRequest](s.Kafka)) }

func TestEachOrderIsAnsweredWithinASecond(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		s.start()
		for _, o := range []control.Order{{Do: control.Pause}, {Do: control.Seek, Offset: 7}, {Do: control.Resume}, {Do: control.Lift, Offset: 90, Drop: true}} {
			began := time.Now()
			assert.Equal(t, control.Done, s.order(o), o.Do)
			assert.Less(t, time.Since(began), time.Second, o.Do)
		}
		assert.EqualValues(t, 7, s.status().Position)
		assert.Equal(t, control.PartitionState{LiftedBelow: 90}, s.view().Partition(orders0))
		assert.Equal(t, control.NoDestination, s.order(control.Order{Do: control.Release, Offset: 7}))
	})
}

func TestAnOrderThatACrossingCommandOverwritesIsPutBack(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		s.start()
		time.Sleep(time.Millisecond) // just after a poll
		time.AfterFunc(time.Millisecond, func() { s.Commit(side, orders0, -1, `kafkapush:control:1:[{"id":1,"do":"pause"}]`) })
		assert.Equal(t, control.Done, s.order(control.Order{Do: control.Seek, Offset: 7}))
		assert.NotNil(t, s.status().Paused, "and the other's is kept")
	})
}

func TestACommandWithASlowClockStillWins(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		s.Commit(side, orders0, -1, `kafkapush:control:1:[{"id":4000000000000000,"do":"pause"}]`)
		s.start()
		s.Expire(side)
		assert.Equal(t, control.Done, s.order(control.Order{Do: control.Resume}))
		assert.Nil(t, s.status().Paused)
	})
}

func TestAPauseOutlivesTheControlGroupWhereThatExpires(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		assert.Equal(t, control.Stored, s.order(control.Order{Do: control.Pause}))
		request := brokertest.Requests[*kmsg.OffsetCommitRequest](s.Kafka)[0].Request
		assert.Greater(t, request.RetentionTimeMillis, int64(1e12))

		s.start()()
		s.Expire(side)
		s.start()
		assert.NotNil(t, s.status().Paused)
		assert.Zero(t, s.fetches())
	})
}

func TestAStartWaitsForTheOrdersAndARunningInstanceDoesNot(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		s.Fail(side, kmsg.OffsetFetch, kerr.CoordinatorLoadInProgress, always)
		s.start()
		time.Sleep(10 * time.Second)
		assert.Zero(t, s.fetches())
		assert.Contains(t, s.status().Waiting.Reason, "may hold a pause")
		assert.Contains(t, s.Troubles(), "reading the group group.control")

		s.Fail(side, kmsg.OffsetFetch, nil, 0)
		time.Sleep(time.Second)
		assert.NotZero(t, s.fetches())
		assert.Empty(t, s.Troubles())

		s.Fail(side, kmsg.OffsetFetch, kerr.CoordinatorLoadInProgress, always)
		s.Expel()
		time.Sleep(10 * time.Second)
		before := s.fetches()
		time.Sleep(3 * time.Second)
		assert.Greater(t, s.fetches(), before, "though it was assigned the partition anew")
	})
}

func TestARefusedInstanceAsksSeldomAndNoticesAGrant(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		s.Fail(side, kmsg.OffsetFetch, kerr.GroupAuthorizationFailed, 3)
		s.start()
		assert.NotZero(t, s.fetches())
		time.Sleep(80 * time.Second)
		_, metadata := s.Committed(name, orders0)
		assert.Contains(t, metadata, "may not use this group")
		time.Sleep(10 * time.Second)
		assert.Equal(t, control.Done, s.order(control.Order{Do: control.Pause}))
	})
}

func TestARefusalIsCommittedAsSoonAsDeliveryStarts(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		s.Fail(side, kmsg.OffsetFetch, kerr.CoordinatorLoadInProgress, always) // so that the partition arrives first
		s.start()
		time.Sleep(time.Millisecond)
		s.Fail(side, kmsg.OffsetFetch, kerr.GroupAuthorizationFailed, always)
		require.Eventually(t, func() bool { return s.fetches() > 0 }, time.Minute, time.Millisecond)
		time.Sleep(100 * time.Millisecond)
		assert.Contains(t, s.view().Partition(orders0).Refused, "may not use this group")
	})
}

func TestASeekWhoseCommandDiedIsMadeOnce(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		stop := s.start()
		s.abandon(control.Order{Do: control.Seek, Offset: 7})
		assert.Equal(t, []string{control.Seek}, s.view().Partition(orders0).Pending)
		time.Sleep(time.Second)
		assert.EqualValues(t, 7, s.status().Position)
		stop()

		_, metadata := s.Committed(name, orders0)
		s.Commit(name, orders0, 30, metadata) // as if it had gone on
		s.start()
		assert.EqualValues(t, 30, s.status().Position)
	})
}

func TestASeekThatNobodyTookYieldsToALaterOneAndLapses(t *testing.T) {
	for want, meanwhile := range map[int64]func(*scene){
		7:  func(*scene) {},
		20: func(s *scene) { s.order(control.Order{Do: control.Seek, Offset: 20}) },
		50: func(*scene) { time.Sleep(61 * time.Minute) },
	} {
		t.Run("", func(t *testing.T) {
			newScene(t, func(t *testing.T, s *scene) {
				stop := s.start()
				time.Sleep(time.Millisecond)
				s.abandon(control.Order{Do: control.Seek, Offset: 7})
				stop()
				meanwhile(s)
				s.start()
				assert.Equal(t, want, s.status().Position)
			})
		})
	}
}

func TestAFailedLoginIsNoReasonToIgnoreAPause(t *testing.T) {
	newScene(t, func(t *testing.T, s *scene) {
		s.order(control.Order{Do: control.Pause})
		s.Fail(side, kmsg.OffsetFetch, kerr.SaslAuthenticationFailed, 2)
		s.start()
		assert.Zero(t, s.fetches())
		assert.NotNil(t, s.status().Paused)
	})
}
