# The org `amazonia` keeps its booking system on Manaus time. Everything else is inherited.
table_name: reservas
source: {timezone: America/Manaus}
