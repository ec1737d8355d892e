"""The only code that knows Kafka and Faust's insides: whole fetches in, delivered batches out."""
