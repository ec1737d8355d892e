"""Simulated visitors, through the real service on local Kafka, Redis and Prometheus."""
