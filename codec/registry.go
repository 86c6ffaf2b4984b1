package codec

// Registry is a Confluent Schema Registry, with a cache of its schemas.
type Registry struct{}
