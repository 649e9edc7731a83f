-- A blob is stored in pieces of 1 MiB, so that no one commit is large enough to hold the journal's up.
CREATE TABLE timerd_blobs (
    number    bigint  NOT NULL,
    partition integer NOT NULL,
    piece     integer NOT NULL,
    data      bytea   NOT NULL,
    PRIMARY KEY (partition, number, piece)
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false);

-- Of a value that is not compressed, the server reads only the part that is asked for.
ALTER TABLE timerd_blobs ALTER COLUMN data SET STORAGE EXTERNAL;
