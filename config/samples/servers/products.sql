CREATE TABLE products (
    id    bigint PRIMARY KEY,
    name  text NOT NULL,
    price numeric(10, 2) NOT NULL
);

INSERT INTO products
SELECT i, 'Product ' || i, i % 1000 + 0.99
FROM generate_series(1, 100000) AS i;
