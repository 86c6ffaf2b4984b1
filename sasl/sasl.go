// Package sasl has a file for each way of logging in to Kafka. Every mechanism
// asks for its credentials anew on each connection, so rotation needs no more code.
package sasl

import (
	"fmt"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/xdg-go/scram"

	"kafkapush/proxy/config"
)

// New returns the mechanism that the settings ask for, or nil if they ask for none.
// When credentials cannot be had, its Start fails with a *credentials.LoginError.
func New(cfg config.Kafka) (sasl.Mechanism, error) {
	switch cfg.SASL.Mechanism {
	case "":
		return nil, nil
	case config.SASLPlain:
		return plainLogin{cfg.SASL}, nil
	case config.SASLScram256:
		return scramLogin{"SCRAM-SHA-256", scram.SHA256, cfg.SASL}, nil
	case config.SASLScram512:
		return scramLogin{"SCRAM-SHA-512", scram.SHA512, cfg.SASL}, nil
	case config.SASLOAuthBearer:
		return newOAuthBearer(cfg.OAuth), nil
	case config.SASLMSKIAM:
		return newMSKIAM(cfg.SASL.AWSRegion), nil
	case config.SASLGCP:
		return newGCP(cfg.SASL.Username), nil
	}
	return nil, fmt.Errorf("KAFKA_SASL_MECHANISM: %q is not known", cfg.SASL.Mechanism)
}
