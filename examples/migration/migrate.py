"""The database ends the wait itself: its backend is no child of this process, so no signal would reach it."""

import os

import psycopg

with psycopg.connect(os.environ["DATABASE_URL"], options="-c lock_timeout=1s") as database:
    database.execute("ALTER TABLE invoices ADD COLUMN note text")
print("migrated")
