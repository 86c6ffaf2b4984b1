package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/config"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
	"kafkapush/proxy/server"
)

// Run pushes and takes records until ctx is done.
func Run(ctx context.Context, call Invocation) error {
	return serve(ctx, call, func(net.Addr) {})
}

// service is a running kafkapush.
type service struct {
	*parts
	version  string
	started  time.Time
	stopping context.Context
	engine   *delivery.Engine // nil when nothing is pushed
	consumer *broker.Consumer // likewise
}

// serve is Run, and calls listening once the port is open.
func serve(ctx context.Context, call Invocation, listening func(net.Addr)) error {
	if err := call.noArgs(); err != nil {
		return err
	}
	cfg, m, err := call.load(config.Load)
	if err != nil {
		return err
	}
	codecs, err := newCodecs(cfg, m.Log)
	if err != nil {
		return UsageError{err}
	}
	p, err := connect(cfg, m)
	if err != nil {
		return err
	}
	defer p.close()

	group, stopping := errgroup.WithContext(ctx)
	s := &service{parts: p, version: call.Version, started: time.Now(), stopping: stopping}
	if cfg.Pushes() {
		if s.engine, err = p.newEngine(codecs, ""); err != nil {
			return err
		}
		s.consumer = broker.NewConsumer(p.cluster, broker.ConsumerOptions{
			Group: cfg.Kafka.Group, Subscribes: cfg.PushesTopic, BufferBytes: cfg.Delivery.BufferBytes,
			Handler: func(stop, abort context.Context, partition *broker.Partition, start record.Progress) record.Progress {
				return s.engine.Run(stop, abort, partition.TopicPartition, partition, start)
			},
		})
	}
	web := server.New(server.Options{
		Config: cfg, Monitor: m, Ready: s.ready, Status: s.status,
		Write: p.producer.Write, Key: codecs.produceKey, Value: codecs.produceValue,
	})
	listener, err := net.Listen("tcp", cfg.HTTP.Addr())
	if err != nil {
		return fmt.Errorf("%w; set PORT or LISTEN_HOST to one that is free", err)
	}
	if cfg.HTTP.AdminAddr != "" {
		admin, err := net.Listen("tcp", cfg.HTTP.AdminAddr)
		if err != nil {
			listener.Close()
			return fmt.Errorf("%w; set ADMIN_ADDR to one that is free", err)
		}
		m.Log.Info("serving /status, /metrics and the status page", "listen", admin.Addr().String())
		group.Go(func() error { return web.ServeAdmin(admin) })
	}
	m.Log.Info("started", "version", call.Version, "listen", listener.Addr().String(), "brokers", cfg.Kafka.Brokers,
		"group", cfg.Kafka.Group, "webhook", config.ShowURL(cfg.Webhook.URL), "produce", cfg.Produces())
	listening(listener.Addr())

	// Handlers may call /produce until their last request ends, so HTTP closes last.
	pushed := make(chan struct{})
	group.Go(func() error {
		defer close(pushed)
		if s.consumer != nil {
			s.consumer.Run(stopping, cfg.ShutdownTimeout)
		}
		return nil
	})
	group.Go(func() error { return web.Serve(listener) })
	group.Go(func() error {
		m.History.Record(stopping, s.status)
		return nil
	})
	group.Go(func() error {
		<-stopping.Done()
		m.Log.Info("stopping")
		deadline, cancel := context.WithTimeout(context.Background(), cfg.ShutdownTimeout)
		defer cancel()
		<-pushed
		if web.Shutdown(deadline) != nil {
			m.Log.Warn("cut off requests that were still open at SHUTDOWN_TIMEOUT")
		}
		m.Log.Info("stopped")
		return nil
	})
	return group.Wait()
}

func (s *service) ready() error {
	switch {
	case s.stopping.Err() != nil:
		return errors.New("the process is stopping")
	case !s.cluster.Reachable():
		return errors.New("no Kafka broker is reachable or takes the login; the log and /status say why")
	}
	return nil
}

func (s *service) status() monitor.Status {
	status := monitor.Status{
		Version: s.version, Started: s.started, Now: time.Now(), Ready: s.ready() == nil, Stopping: s.stopping.Err() != nil,
		Hung: s.monitor.Watchdog.Hung(),
	}
	s.monitor.Metrics.Describe(&status)
	if s.consumer != nil {
		status.Group, status.Webhook = s.cfg.Kafka.Group, config.ShowURL(s.cfg.Webhook.URL)
	}
	if len(status.Hung) > 0 {
		return status // a hung loop may hold a lock that the rest needs
	}
	status.Troubles = s.monitor.Troubles.List()
	if s.consumer != nil {
		s.consumer.Describe(&status)
		s.engine.Describe(&status)
	}
	return status
}
