CREATE TABLE timerd_cluster (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version    integer NOT NULL,
    partitions integer NOT NULL,
    secret     bytea   NOT NULL
);

-- A row is a lease. An id that has been deleted never returns.
CREATE TABLE timerd_nodes (
    id       bigint PRIMARY KEY,
    address  text        NOT NULL,
    process  text        NOT NULL, -- the application_name of its connections
    joined   timestamptz NOT NULL DEFAULT clock_timestamp(),
    lease    interval    NOT NULL,
    renewals bigint      NOT NULL DEFAULT 0,
    capacity bigint      NOT NULL, -- bytes of memory that it has for partitions
    willing  boolean     NOT NULL  -- to own partitions
);

-- owner is not a foreign key: a cascade would lock several rows, and could deadlock with an append.
CREATE TABLE timerd_partitions (
    partition integer PRIMARY KEY,
    epoch     bigint NOT NULL DEFAULT 0, -- rises whenever it is acquired or released
    owner     bigint,                    -- free if null, or not in timerd_nodes
    first_seq bigint NOT NULL DEFAULT 1  -- records below this are garbage
);

-- Apart from timerd_partitions, so that publishing a size never holds up an append.
CREATE TABLE timerd_sizes (
    partition integer PRIMARY KEY,
    bytes     bigint NOT NULL DEFAULT 0, -- of memory, on its last owner
    epoch     bigint NOT NULL DEFAULT 0, -- at which that was published
    weight    bigint NOT NULL DEFAULT 0  -- the memory that it would take if no timer were frozen
);

-- Shrinking the files would lock appends out, so vacuum only frees space for reuse.
CREATE TABLE timerd_journal (
    seq       bigint  NOT NULL,
    epoch     bigint  NOT NULL,
    partition integer NOT NULL,
    record    bytea   NOT NULL,
    PRIMARY KEY (partition, seq)
) WITH (toast_tuple_target = 8160, vacuum_truncate = false, toast.vacuum_truncate = false);

-- Compression would cost more than the write that it saves.
ALTER TABLE timerd_journal ALTER COLUMN record SET STORAGE EXTERNAL;
