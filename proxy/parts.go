package proxy

import (
	"cmp"
	"context"
	"sync"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/config"
	"kafkapush/proxy/credentials"
	"kafkapush/proxy/deadletter"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/webhook"
)

// parts is what the commands that talk to Kafka share.
type parts struct {
	cfg     *config.Config
	monitor *monitor.Monitor
	cluster *broker.Cluster
	// producer writes with the PRODUCE_ settings; squeezer is for dead letters that are too large for it.
	producer, squeezer *broker.Producer
	close              func()
}

// connect starts talking to Kafka, until close is called. It does not wait for an answer.
func connect(cfg *config.Config, m *monitor.Monitor) (*parts, error) {
	cluster, err := broker.NewCluster(cfg.Kafka, m)
	if err != nil {
		return nil, UsageError{err}
	}
	squeezed := cfg.Produce
	squeezed.Compression = config.CompressionGzip // which every Kafka takes
	p := &parts{cfg: cfg, monitor: m, cluster: cluster, producer: broker.NewProducer(cluster, cfg.Produce), squeezer: broker.NewProducer(cluster, squeezed)}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { cluster.Run(ctx) })
	p.close = func() {
		p.producer.Close()
		p.squeezer.Close()
		cancel()
		running.Wait()
	}
	return p, nil
}

// reach is connect for a command that ends: it waits for Kafka's first answer.
func reach(ctx context.Context, cfg *config.Config, m *monitor.Monitor) (*parts, error) {
	p, err := connect(cfg, m)
	if err == nil {
		if err = p.cluster.Await(ctx); err != nil {
			p.close()
		}
	}
	return p, err
}

// newEngine wires delivery to the webhook and the dead-letter destination.
// redrive names a run of that command, and is otherwise empty.
func (p *parts) newEngine(codecs *codecs, redrive string) (*delivery.Engine, error) {
	cfg := p.cfg
	options := delivery.Options{Delivery: cfg.Delivery, Timeout: max(cfg.Webhook.Timeout, cfg.Produce.Timeout), Drop: cfg.DeadLetter.Drop, Monitor: p.monitor}
	if format := cfg.Webhook.Format; format == config.FormatRaw || format == config.FormatCloudEvents {
		options.BatchMaxRecords = 1
	}

	hook := webhook.Options{Config: cfg, Key: codecs.key, Value: codecs.value, Log: p.monitor.Log, Redrive: redrive}
	var err error
	if hook.Transport, err = credentials.NewTransport(cfg.Webhook.Endpoint, cfg.Delivery.Concurrency); err != nil {
		return nil, UsageError{err}
	}
	client, err := webhook.New(hook)
	if err != nil {
		return nil, UsageError{err}
	}
	options.Send = client.Send

	switch {
	case cfg.DeadLetter.Topic != "":
		options.GiveUp = deadletter.Topic{
			Name: cfg.DeadLetter.Topic, Group: cfg.Kafka.Group, Timeout: cfg.Produce.Timeout,
			Write: p.producer.Write, WriteCompressed: p.squeezer.Write,
		}.GiveUp
	case cfg.DeadLetter.URL != "":
		var transportErr error
		hook.Transport, transportErr = credentials.NewTransport(cfg.DeadLetter.Endpoint, cfg.Delivery.Concurrency)
		if options.GiveUp, err = webhook.NewDeadLetters(hook); cmp.Or(transportErr, err) != nil {
			return nil, UsageError{cmp.Or(transportErr, err)}
		}
	}
	return delivery.New(options), nil
}
