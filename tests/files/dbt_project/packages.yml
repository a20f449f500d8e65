packages:
  - local: fares
