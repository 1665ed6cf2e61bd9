# A migration that needs approval, and stops the run for an operator if it meets a lock.
#   DATABASE_URL=postgresql://… timeward run agent.yaml "Migrate the database"
agent:
  name: migrator
  workspace: .

tools:
  migrate:
    class: migration
    description: Add the note column to the invoices table.
    command: [python, migrate.py]
    secrets: {DATABASE_URL: env}
    classify: [{output: "lock timeout", as: lock_wait}]
