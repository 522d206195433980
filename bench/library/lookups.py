# What lookups.js does, on SQLite with an index on the time.
# Arguments: DIRECTORY RECORDS RECORDS_PER_APPEND LOOKUPS
import json
import os
import sqlite3
import sys
import time

count, _, lookups = map(int, sys.argv[2:])
FIRST_MS = 1_700_000_000_000
database = sqlite3.connect(os.path.join(sys.argv[1], "log.db"))
assert database.execute("PRAGMA journal_mode=WAL").fetchone() == ("wal",)
database.execute("CREATE TABLE log (id INTEGER PRIMARY KEY, time INTEGER, value BLOB)")
database.execute("CREATE INDEX by_time ON log (time)")
rows = ((number, FIRST_MS + number, str(number).ljust(100).encode()) for number in range(count))
database.executemany("INSERT INTO log VALUES (?, ?, ?)", rows)
database.commit()


def microseconds_of(query, first):
    """The first of two rounds is not counted."""
    for round in range(2):
        start = time.process_time()
        for at in range(lookups):
            number = (at * 7919 + round) % count
            assert database.execute(query, (first + number,)).fetchone()[0] == number
    return (time.process_time() - start) * 1e6 / lookups


by_offset = microseconds_of("SELECT id, time, value FROM log WHERE id = ?", 0)
by_time = microseconds_of("SELECT id FROM log WHERE time >= ? ORDER BY time LIMIT 1", FIRST_MS)
for _ in range(2):
    start = time.process_time()
    for number, row in enumerate(database.execute("SELECT id, time, value FROM log ORDER BY id")):
        assert row[0] == number
    assert number == count - 1
    in_order = (time.process_time() - start) * 1e6 / count
print(json.dumps({"byOffset": by_offset, "byTime": by_time, "inOrder": in_order}))
