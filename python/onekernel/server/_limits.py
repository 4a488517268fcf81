"""What one request may ask for. docs/server.md states each of these."""

# Parsing holds the interpreter's lock, so a larger body would pause the streams for longer.
BODY_BYTES = 8 << 20
NESTING = 64
# Prompts times n.
CHOICES = 128
STOP_STRINGS = 32
STOP_CHARACTERS = 256
TOOLS = 128
# Of one request together, as JSON.
SCHEMA_BYTES = 256 << 10
# Tokens and log probabilities that are kept for a client: those of a stream that it has not read, and those
# of an answer that is sent whole.
UNREAD_ENTRIES = 1 << 17
ANSWER_ENTRIES = 1 << 21
# How long a client may take to send its body, and leave a write waiting.
BODY_SECONDS = 60.0
STALL_SECONDS = 60.0
