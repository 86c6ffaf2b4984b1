package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"kafkapush/proxy/config"
	"kafkapush/proxy/credentials"
)

// These turn an error into a cause and a way out, for the log and /status. A
// cause holds no secret, and stays the same while the fault does.

// explainCluster is for a failure to reach or log in to any broker.
func explainCluster(err error, settings config.Kafka) (cause, fix string) {
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed), errors.Is(err, errLoginCut):
		return "the broker refused the login", "check KAFKA_SASL_USERNAME, KAFKA_SASL_PASSWORD and KAFKA_SASL_MECHANISM"
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return err.Error(), "check KAFKA_SASL_MECHANISM and the port in KAFKA_BROKERS"
	case errors.Is(err, errNotKafka) && !settings.UseTLS:
		return err.Error(), "check the port in KAFKA_BROKERS; if it expects TLS, set KAFKA_TLS=true"
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return "Kafka answers " + code.Message, "see the brokers' logs; this is retried"
	}
	if cause, fix = credentials.Explain(err, "KAFKA_"); fix == "" {
		fix = "check KAFKA_BROKERS; this is retried"
	}
	return cause, fix
}

// explainBroker is for one broker of a cluster that answers otherwise.
func explainBroker(err error, settings config.Kafka) (cause, fix string) {
	cause, _ = explainCluster(err, settings)
	return cause, "if that broker is up, its advertised.listeners names an address that cannot be reached from here"
}

// explainRead is for a topic or partition that cannot be read.
func explainRead(err error, settings config.Kafka) (cause, fix string) {
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return "the login may not read it", "grant it Describe and Read on the topic, or mend KAFKA_TOPICS"
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.InvalidTopicException):
		return "it does not exist", "create it, or mend KAFKA_TOPICS; the other topics go on meanwhile"
	case errors.Is(err, errNoLeader), errors.Is(err, kerr.LeaderNotAvailable):
		return errNoLeader.Error(), "bring back a broker that has an in-sync replica"
	}
	return explainBroker(err, settings)
}

// explainGroup is for a request to the group's coordinator, or for a start offset.
func explainGroup(err error, settings config.Kafka) (cause, fix string) {
	switch {
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return "the login may not use this group", "grant it Read on the group, or mend KAFKA_GROUP"
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		return "the group has members that do not use the cooperative-sticky assignor", "stop them, or set another KAFKA_GROUP"
	case errors.Is(err, kerr.InvalidSessionTimeout):
		return "the broker does not allow this session timeout", "set KAFKA_SESSION_TIMEOUT within its group.min.session.timeout.ms and group.max.session.timeout.ms"
	case errors.Is(err, kerr.GroupMaxSizeReached):
		return "the group is full", "run fewer instances, or raise the broker's group.max.size"
	case errors.Is(err, kerr.CoordinatorNotAvailable):
		return "the group has no coordinator", "check that __consumer_offsets has its replicas; one broker needs offsets.topic.replication.factor=1"
	case errors.Is(err, errStartPending):
		return err.Error(), "this member does so itself after KAFKA_SESSION_TIMEOUT"
	}
	return explainRead(err, settings)
}

// permanent reports that Kafka has refused something that only a person can mend.
func permanent(err error) bool {
	for _, code := range []error{kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout, kerr.GroupMaxSizeReached} {
		if errors.Is(err, code) {
			return true
		}
	}
	return false
}
