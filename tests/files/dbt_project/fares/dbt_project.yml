name: fares
