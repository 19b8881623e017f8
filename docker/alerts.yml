# Prometheus rules, for a scrape job named "windvane". docs/operations.md has each symptom.
groups:
  - name: windvane
    rules:
      - alert: WindvaneDown
        expr: up{job="windvane"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or cannot read its store."

      - alert: WindvaneNoForecast
        expr: windvane_airports{status="unavailable"} > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Airports with no forecast: {{ $value }}. /airports names them."

      - alert: WindvaneLate
        expr: windvane_airports{status="late"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Airports whose forecast is late: {{ $value }}. Run `windvane check`."

      - alert: WindvaneStoreUnwritable
        expr: windvane_store_unwritable > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store cannot be written, so no wind is watched. /readyz has the cause."

      - alert: WindvaneSettingsRefused
        expr: windvane_settings_refused > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused the settings file, and keeps the last good one. The log says why."

      # In a large network a few airports are always silent.
      - alert: WindvaneReportsMissing
        expr: sum without (status) (windvane_airports{status="degraded"}) / sum without (status) (windvane_airports) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Reports have stopped at {{ $value | humanizePercentage }} of the airports."

      - alert: WindvaneSourceFailing
        expr: increase(windvane_source_failures_total[20m]) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The job {{ $labels.source }} has kept failing for an hour. The log has the cause."

      - alert: WindvaneScheduleRefused
        expr: windvane_schedule_refused == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The schedule cannot be read, so new flights are not watched. /flights has the cause."

      - alert: WindvaneScheduleProblems
        expr: windvane_schedule_problems > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Some rows of the schedule are not watched. /flights lists them."

      - alert: WindvaneAlertsNotDelivered
        expr: windvane_alerts_waiting_seconds > 600
        labels: { severity: critical }
        annotations:
          summary: "A wind alert has waited for {{ $value | humanizeDuration }}. /alerts has the cause."

      - alert: WindvaneErrors
        expr: sum without (route) (increase(windvane_request_seconds_count{code="500"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Requests are failing with status 500. The log has the cause."

      - alert: WindvaneSlow
        expr: >-
          histogram_quantile(0.99, sum without (code) (rate(windvane_request_seconds_bucket{route="/forecast/{icao}"}[10m]))) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "One forecast request in a hundred takes over {{ $value | humanizeDuration }}."

      - alert: WindvaneWorseThanGfs
        expr: >-
          windvane_recent_speed_mae_knots{forecast="windvane", horizon="4-6h"}
          > ignoring (forecast) 1.2 * windvane_recent_speed_mae_knots{forecast="gfs"}
          and ignoring (forecast) windvane_recent_cases{forecast="windvane"} > 100
        for: 12h
        labels: { severity: warning }
        annotations:
          summary: "The speed error at 4-6 h is over a fifth above raw GFS's. Check the anemometer and any bundle installed."
