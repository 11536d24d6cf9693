from pathlib import Path

from fanout_platform.database import Statements

SQL = Statements(Path(__file__).with_name("sql"))
