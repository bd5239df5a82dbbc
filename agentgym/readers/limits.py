"""How large an input may be. Past these, a file is refused before it can exhaust memory."""

MIB = 2**20

ROW_SIZE = 16 * MIB  # characters in a line or cell of text, bytes in a parquet row
DOCUMENT_SIZE = 1024 * MIB  # a JSON document, which cannot be streamed
QUESTION_FILE_SIZE = 2048 * MIB  # both the file and the text in it, which is all kept in memory
QUESTIONS = 1_000_000
CORPUS_BESIDE_QUESTIONS = 64 * MIB  # a larger one belongs in an index

# Text shrinks 3 to 10 times. A ratio catches a bomb in its first megabytes, and lets a 14 GB corpus pass.
EXPANSION = 200
EXPANSION_ALLOWANCE = 8 * MIB
