# Inserts rows of 100 bytes into SQLite, and prints the rows and the seconds.
# Arguments: DIRECTORY SECONDS ROWS_PER_TRANSACTION
import os
import sqlite3
import sys
import time

directory, seconds, row_count = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
database = sqlite3.connect(os.path.join(directory, "log.db"), isolation_level=None)
assert database.execute("PRAGMA journal_mode=WAL").fetchone() == ("wal",)
database.execute("PRAGMA synchronous=FULL")
database.execute("CREATE TABLE log (id INTEGER PRIMARY KEY, value BLOB)")
insert = "INSERT INTO log (value) VALUES " + ", ".join(["(?)"] * row_count)
values = [os.urandom(100) for _ in range(row_count)]

inserted = 0
start = time.monotonic()
while inserted == 0 or time.monotonic() < start + seconds:
    database.execute(insert, values)
    inserted += row_count
took = time.monotonic() - start
assert database.execute("SELECT count(*) FROM log").fetchone() == (inserted,)
print(inserted, took)
