from urllib.parse import quote

import psycopg

from fanout_platform.local.postgres import PORT

SOCKET = f".s.PGSQL.{PORT}"


def url_of(*folders):
    hosts = ",".join(f"{quote(str(folder), safe='')}:{PORT}" for folder in folders)
    return f"postgresql://fanout@{hosts}/fanout"


def socket_folder(server):
    return psycopg.conninfo.conninfo_to_dict(server.url)["host"]
