package sasl

import (
	"context"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/xdg-go/scram"

	"kafkapush/proxy/config"
)

// scramLogin differs from kafka-go's in leaving out SASLprep. Kafka hashes a password
// as it is, so SASLprep would change or refuse some valid ones, and quote them in its error.
type scramLogin struct {
	name    string
	hash    scram.HashGeneratorFcn
	account config.SASL
}

func (s scramLogin) Name() string { return s.name }

func (s scramLogin) Start(context.Context) (sasl.StateMachine, []byte, error) {
	client, err := s.hash.NewClientUnprepped(s.account.Username.Reveal(), s.account.Password.Reveal(), "")
	if err != nil {
		return nil, nil, err
	}
	conversation := client.NewConversation()
	first, err := conversation.Step("")
	return scramSession{conversation}, []byte(first), err
}

type scramSession struct{ conversation *scram.ClientConversation }

func (s scramSession) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	next, err := s.conversation.Step(string(challenge))
	return s.conversation.Done(), []byte(next), err
}
