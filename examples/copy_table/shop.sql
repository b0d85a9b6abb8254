-- A small table to copy. It runs on SQLite, PostgreSQL and MySQL.
create table customers (
    id bigint not null primary key,
    name text not null,
    postcode text,
    balance decimal(12, 2),
    joined date
);

insert into customers values
    (1, 'Ines Araújo', '01310', 19.99, '2023-11-05'),
    (2, 'Tom O''Neill', null, -0.10, '2024-02-29'),
    (9007199254740993, '佐藤 葵', '', null, null);
