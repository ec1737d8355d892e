"""Times the running service on real Kafka and Redis, beside other Python stream workers."""
