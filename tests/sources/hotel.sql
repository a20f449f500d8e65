-- The source tables of examples/hotel/definition, with made-up rows. Times are São Paulo's.
create table hoteis (
  hotel_id int primary key, nome text not null, cidade text, estado text, estrelas int,
  update_date timestamp);
create table quartos (
  quarto_id int primary key, hotel_id int not null, numero varchar(4), tipo text,
  diaria numeric(18, 2), update_date timestamp);
create table hospedes (
  hospede_id bigint primary key, nome text, email text, uf char(2), update_date timestamp);
create type situacao as enum ('confirmada', 'concluida', 'cancelada');
create table reservas (
  reserva_id bigint primary key, hotel_id int not null, quarto_id int, hospede_id bigint,
  data_checkin date not null, data_checkout date not null, status situacao,
  valor_total numeric(18, 2), op char(1), update_date timestamp);
create table consumos (
  consumo_id bigint primary key, reserva_id bigint not null, item text, quantidade int,
  preco_unitario numeric(18, 2), op char(1), update_date timestamp);
create table faturas (
  fatura_id bigint primary key, reserva_id bigint not null, data_emissao date, valor numeric,
  forma_pagamento text, paga boolean, update_date timestamp);

create view numbers as
  select n, timestamp '2024-05-08 12:00' - (n - 1) * interval '1 day' as changed
  from generate_series(1, 300) n;
insert into hoteis
  select n, 'Hotel ' || n, 'Santos', 'São Paulo', n, changed from numbers where n <= 5;
insert into quartos
  select n, n % 5 + 1, lpad(n::text, 4, '0'), 'duplo', 100 + n / 4.0, changed from numbers where n <= 40;
insert into hospedes
  select n, 'Hóspede ' || n, 'h' || n || '@example.com', 'SP', changed from numbers where n <= 100;
insert into reservas
  select n, n % 5 + 1, n % 40 + 1, n % 100 + 1, changed::date, changed::date + 2, 'concluida',
    n * 10.25, 'I', changed
  from numbers;
insert into consumos select n, n, 'café', n % 3 + 1, 7.5, 'I', changed from numbers;
