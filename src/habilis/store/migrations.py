"""The schema, as numbered steps. A released step is never edited: add another."""

from habilis.errors import StoreError
from habilis.store.database import Transaction
from habilis.text import Text

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE steps (
            conversation TEXT NOT NULL,
            number INTEGER NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            entries TEXT NOT NULL,
            origin TEXT,
            PRIMARY KEY (conversation, number)
        )""",
        "CREATE INDEX first_steps ON steps (at) WHERE number = 0",
        """CREATE TABLE versions (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (toolset, name, number)
        )""",
        # A row is never deleted, and each change raises its revision: search indexes follow that.
        """CREATE TABLE tools (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            version INTEGER NOT NULL,
            revision BIGINT NOT NULL,
            state TEXT NOT NULL DEFAULT 'active',
            pinned INTEGER NOT NULL DEFAULT 0,
            survivor TEXT NOT NULL DEFAULT '',
            review_at DOUBLE PRECISION,
            PRIMARY KEY (toolset, name)
        )""",
        "CREATE INDEX tools_by_revision ON tools (toolset, revision)",
        "CREATE INDEX tools_by_review ON tools (toolset, state, review_at)",
        # `previous` is how the name stood before. Rows with one `batch` are undone together.
        """CREATE TABLE changes (
            toolset TEXT NOT NULL,
            number BIGINT NOT NULL,
            batch TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            name TEXT NOT NULL,
            action TEXT NOT NULL,
            previous TEXT NOT NULL,
            undone INTEGER NOT NULL,
            PRIMARY KEY (toolset, number)
        )""",
        "CREATE INDEX changes_by_tool ON changes (toolset, name, at)",
        # Version `number` of the routine `name` calls `tool`.
        """CREATE TABLE dependencies (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            tool TEXT NOT NULL,
            PRIMARY KEY (toolset, tool, name, number)
        )""",
        """CREATE TABLE strengths (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            number INTEGER NOT NULL,
            pending INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (toolset, name, number)
        )""",
        "CREATE INDEX unscored ON strengths (toolset) WHERE pending = 1",
        """CREATE TABLE grants (
            owner TEXT NOT NULL,
            toolset TEXT NOT NULL,
            tool TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (owner, toolset, tool)
        )""",
        """CREATE TABLE uses (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            version INTEGER NOT NULL,
            conversation TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            seconds DOUBLE PRECISION NOT NULL,
            succeeded INTEGER NOT NULL
        )""",
        "CREATE INDEX uses_by_tool ON uses (toolset, name, version, succeeded)",
        "CREATE INDEX uses_by_time ON uses (toolset, at)",
        """CREATE TABLE served (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            request TEXT NOT NULL,
            conversation TEXT NOT NULL,
            PRIMARY KEY (toolset, name, request)
        )""",
        "CREATE TABLE batches (job TEXT PRIMARY KEY, start TEXT NOT NULL)",
        """CREATE TABLE claims (
            subject TEXT PRIMARY KEY,
            holder TEXT NOT NULL,
            beat BIGINT NOT NULL
        )""",
        # The rest stay empty unless the database is shared.
        """CREATE TABLE receipts (
            session TEXT PRIMARY KEY,
            serial BIGINT NOT NULL,
            changed BIGINT NOT NULL,
            at DOUBLE PRECISION NOT NULL
        )""",
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY,
            conversation TEXT NOT NULL,
            owner TEXT NOT NULL,
            queue TEXT NOT NULL,
            body TEXT NOT NULL,
            first_step INTEGER NOT NULL,
            epoch INTEGER NOT NULL,
            job BIGINT NOT NULL,
            status TEXT NOT NULL,
            failure TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL
        )""",
        "CREATE UNIQUE INDEX one_open_run ON runs (conversation) WHERE status = 'open'",
        "CREATE INDEX runs_by_conversation ON runs (conversation, job)",
        """CREATE TABLE events (
            run TEXT NOT NULL,
            number BIGINT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (run, number)
        )""",
        """CREATE TABLE files (
            conversation TEXT NOT NULL,
            name TEXT NOT NULL,
            part INTEGER NOT NULL,
            data BYTEA NOT NULL,
            PRIMARY KEY (conversation, name, part)
        )""",
    ),
    (
        # `action` is only for reading. `undo` passes over what was `automatic`. A row with a
        # `grant_owner` is a change to that owner's grant, whose earlier body is `previous_grant`.
        "ALTER TABLE changes ADD COLUMN automatic INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE changes ADD COLUMN merged_into TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE changes ADD COLUMN grant_owner TEXT",
        "ALTER TABLE changes ADD COLUMN previous_grant TEXT",
        # Format 1 recorded these facts in no other place than these words.
        "UPDATE changes SET merged_into = substr(action, 13) WHERE action LIKE 'merged into %'",
        """UPDATE changes SET automatic = 1 WHERE action IN (
            'restored, because it was used',
            'restored, because it was asked for',
            'restored, because its job was asked for'
        )""",
        # Format 1 merged tools on their tests alone. They are parted until a tidy compares them.
        """INSERT INTO changes
            (toolset, number, batch, at, name, action, previous, undone, automatic)
            SELECT toolset, last + row_number() OVER (PARTITION BY toolset ORDER BY name),
                'format 2', at, name, 'parted from ' || survivor || ' by an upgrade',
                '{"version":' || version || ',"state":"merged","survivor":"' || survivor || '"}',
                0, 1
            FROM tools JOIN (
                SELECT toolset, max(number) AS last, max(at) AS at FROM changes GROUP BY toolset
            ) AS latest USING (toolset)
            WHERE state = 'merged'
        """,
        """UPDATE tools SET state = 'active', survivor = '', revision = (
            SELECT max(revision) + 1 FROM tools AS others WHERE others.toolset = tools.toolset
        ) WHERE state = 'merged'
        """,
        # A use that failed in an outage is no fault of the tool's.
        "ALTER TABLE uses ADD COLUMN outage INTEGER NOT NULL DEFAULT 0",
        # See `steps.Columns`. Entries are signed, so they stay as they are: see `format_1`.
        "ALTER TABLE steps ADD COLUMN status TEXT NOT NULL DEFAULT 'unfinished'",
        "ALTER TABLE steps ADD COLUMN asks INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE steps ADD COLUMN kind TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE steps ADD COLUMN call_digest TEXT NOT NULL DEFAULT ''",
        *(
            f"""UPDATE steps SET status = '{status}'
                WHERE entries LIKE '%{{"type":"ended","status":"{status}"%'"""
            for status in ("done", "paused", "failed")
        ),
        """UPDATE steps SET asks = 1 WHERE entries LIKE '%{"type":"asked"%'""",
        """UPDATE steps SET kind = CASE
            WHEN conversation LIKE 'row-%' THEN 'row'
            WHEN entries LIKE '%{"type":"opened"%' THEN 'chat'
            ELSE 'call' END
            WHERE number = 0
        """,
        "CREATE INDEX direct_calls ON steps (call_digest, at) WHERE number = 0",
        """CREATE VIEW conversations AS
            SELECT opening.conversation AS id, opening.kind, closing.status, opening.call_digest,
                opening.at AS began, closing.at AS updated, opening.entries AS first_step
            FROM steps opening JOIN steps closing ON closing.conversation = opening.conversation
                AND closing.number = (
                    SELECT max(number) FROM steps WHERE conversation = opening.conversation
                )
            WHERE opening.number = 0
        """,
    ),
    (
        # What was spent on builds that stored no version.
        """CREATE TABLE refused_builds (
            toolset TEXT NOT NULL,
            name TEXT NOT NULL,
            build TEXT NOT NULL,
            origin TEXT NOT NULL,
            PRIMARY KEY (toolset, name, build)
        )""",
    ),
)


def check_not_newer(version: int, location: str) -> None:
    """Raise StoreError if the database has had migrations that this version does not know."""
    if version > len(MIGRATIONS):
        raise StoreError(
            Text(
                "{location} has format {version}, from a newer Habilis; this one reads up to "
                "{latest}. Upgrade Habilis. Nothing was changed.",
                location=location,
                version=version,
                latest=len(MIGRATIONS),
            )
        )


def migrate(transaction: Transaction) -> None:
    """Apply the migrations that the database lacks."""
    transaction.execute("CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
    [(applied,)] = transaction.execute("SELECT count(*) FROM migrations")
    for number, statements in enumerate(MIGRATIONS[applied:], applied + 1):
        for statement in statements:
            transaction.execute(statement)
        transaction.execute("INSERT INTO migrations VALUES (?)", (number,))
