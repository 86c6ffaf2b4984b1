package sasl

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/sasl"

	"kafkapush/proxy/config"
	"kafkapush/proxy/credentials"
)

// bearerLogin is OAUTHBEARER (RFC 7628), which MSK IAM and Google use too.
type bearerLogin struct {
	// token also returns a function to tell whether the broker took it.
	token      func(context.Context) (token string, answered func(taken bool), err error)
	extensions config.Pairs
}

func newOAuthBearer(settings config.OAuth) bearerLogin {
	login := bearerLogin{token: func(context.Context) (string, func(bool), error) {
		return settings.Token.Reveal(), func(bool) {}, nil
	}}
	if !settings.Token.IsSet() {
		login = bearerFrom(credentials.OAuth(settings), func(_ context.Context, token string) (string, error) { return token, nil })
	}
	login.extensions = settings.Extensions
	return login
}

// bearerFrom logs in with the tokens that encode makes of a source's credentials.
func bearerFrom[T any](source *credentials.Source[T], encode func(context.Context, T) (string, error)) bearerLogin {
	// A session ends when its token does, so a fresh one is worth a short wait.
	source.Patience = time.Second
	return bearerLogin{token: func(ctx context.Context) (string, func(bool), error) {
		lease, err := source.Get(ctx)
		if err != nil {
			return "", nil, err
		}
		token, err := encode(ctx, lease.Value)
		return token, func(taken bool) {
			if taken {
				lease.Worked()
			} else {
				source.Refused(lease)
			}
		}, err
	}}
}

func (bearerLogin) Name() string { return "OAUTHBEARER" }

func (b bearerLogin) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	token, answered, err := b.token(ctx)
	if err != nil {
		return nil, nil, err
	}
	message := "n,,\x01auth=Bearer " + token + "\x01"
	for _, name := range slices.Sorted(maps.Keys(b.extensions)) {
		message += name + "=" + b.extensions[name] + "\x01"
	}
	return &bearerSession{answered: answered}, []byte(message + "\x01"), nil
}

type bearerSession struct {
	answered func(taken bool)
	refused  bool
}

// Next takes any challenge as a refusal. The client has to acknowledge
// that, and the broker then fails the login with its reason.
func (s *bearerSession) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	if s.refused {
		return false, nil, errors.New("the broker refused the token")
	}
	s.refused = len(challenge) > 0
	s.answered(!s.refused)
	if s.refused {
		return false, []byte{1}, nil
	}
	return true, nil, nil
}
