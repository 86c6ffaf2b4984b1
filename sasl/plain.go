package sasl

import (
	"context"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"

	"kafkapush/proxy/config"
)

type plainLogin struct{ account config.SASL }

func (plainLogin) Name() string { return "PLAIN" }

func (p plainLogin) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	return plain.Mechanism{Username: p.account.Username.Reveal(), Password: p.account.Password.Reveal()}.Start(ctx)
}
