"""Prints the rows of each exported file as DuckDB and pandas see them, with bytes in base64."""
import base64
import json
import sys

import duckdb
import pandas


def plain(value):
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {name.replace("Bytes", "Base64"): plain(each) for name, each in value.items()}
    if pandas.api.types.is_list_like(value):
        return [plain(each) for each in value]
    if pandas.isna(value):
        return None
    return round(value.timestamp() * 1000) if isinstance(value, pandas.Timestamp) else value


def read(path):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    is_parquet = path.endswith(".parquet")
    time = "replace (epoch_ms(timestamp) as timestamp)" if is_parquet else ""
    rows = database.sql(f"select * {time} from '{path}'").to_arrow_table().to_pylist()
    frame = pandas.read_parquet(path) if is_parquet else pandas.read_json(path, lines=True)
    return {"duckdb": plain(rows), "pandas": plain(frame.to_dict("records"))}


print(json.dumps([read(path) for path in sys.argv[1:]]))
