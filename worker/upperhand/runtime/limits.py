"""What is refused outright. Each limit is far above real use."""

MESSAGE_BYTES = 512 * 1024
BATCH_BYTES = 64 * 1024 * 1024  # of a Kafka batch, once it is decompressed
ENVELOPE_BYTES = 64 * 1024  # the Kafka key and headers of a request
NESTING = 256
NAME_LENGTH = 256
ARMS_IN_REQUEST = 10_000
ARMS_IN_EXPERIMENT = 100_000
EXPERIMENTS = 4_000
FEEDBACK_IN_DECISION = 500
METRICS = 16
SLATE = 50
CONTEXT_KEYS = 256
CONTEXT_BYTES = 16 * 1024  # as JSON
REWARD = 1e15
CONFIG_BYTES = 16 * 1024 * 1024
LIST_BYTES = 4 * 1024 * 1024  # of a list of messages, in a record or an HTTP call
LIST_MESSAGES = 10_000
LIST_ENVELOPE_BYTES = 16 * 1024 * 1024  # a record's key and headers, times its messages
HTTP_BODY_BYTES = LIST_BYTES
TRACK_BODY_BYTES = 64 * 1024  # as much as a browser sends from a page that is closing
TRACK_EVENTS = 100
HTTP_CONNECTIONS = 4096
HTTP_HELD_BYTES = 128 * 1024 * 1024  # of all calls that are not yet answered
HTTP_ARRIVAL_SECONDS = 30
