sources:
  - name: docks
    schema: uploads
    tables:
      - name: repairs
        description: What each repair cost.
        columns:
          - name: repair_id
            data_tests: [unique]

models:
  - name: stg_rides
    columns:
      - name: ride_id
        data_tests: [unique, not_null]
      - name: station_id
        data_tests:
          - not_null
          - relationships:
              name: known_station
              arguments: {to: ref('stations'), field: station_id}
      - name: bike
        data_tests:
          - accepted_values:
              name: known_bike
              arguments: {values: [classic, electric, cargo]}
      - name: minutes
        data_tests:
          - fares.at_most:
              name: back_within_a_day
              arguments: {highest: 1440}
              config: {severity: warn}
      - name: rating
        data_tests:
          - not_null:
              name: mostly_rated
              config: {error_if: "> 3", warn_if: "> 3"}
  - name: station_totals
    description: "One row a station: its rides and its repairs."
    columns:
      - name: mean_minutes
        description: The length of a ride, on average.

unit_tests:
  - name: the_first_minutes_are_free
    model: priced_rides
    given:
      - input: ref('stg_rides')
        rows:
          - {ride_id: 1, minutes: 10}
          - {ride_id: 2, minutes: 13}
    expect:
      rows:
        - {ride_id: 1, cents: 100}
        - {ride_id: 2, cents: 145}

exposures:
  - name: station_board
    type: dashboard
    owner: {email: planning@example.com}
    depends_on: [ref('station_totals')]
