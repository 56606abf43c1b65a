# Alerts on the metrics of `zeek-bridge run`, scraped under the job name zeek-bridge.
groups:
  - name: zeek-bridge
    rules:
      - alert: ZeekBridgeDown
        expr: up{job="zeek-bridge"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: zeek-bridge does not answer. See `journalctl -u zeek-bridge`.

      - alert: ZeekBridgeLagging
        expr: zeek_bridge_lag_seconds > 900
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: >-
            The latest flow read is {{ $value | humanizeDuration }} old.
            If zeek_bridge_backlog_bytes is 0, Zeek has stopped writing.

      - alert: ZeekBridgeCannotSave
        expr: increase(zeek_bridge_saves_failed_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: The state could not be written. Reading waits until it can.

      - alert: ZeekBridgeUnhealthy
        expr: zeek_bridge_healthy == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "`zeek-bridge status --check` says what needs attention."

      - alert: ZeekBridgeDiskLow
        expr: zeek_bridge_disk_free_bytes < zeek_bridge_disk_wanted_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The state's disk has {{ $value | humanize }}B free.

      - alert: ZeekBridgeSuricataSilent
        expr: zeek_bridge_suricata_silent == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Flows arrive, but Suricata's log is silent, so nothing is being learned.

      - alert: ZeekBridgeBadLines
        expr: >-
          increase(zeek_bridge_bad_lines_total[1h]) > 10 + 0.01 * increase(zeek_bridge_flows_read_total[1h])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of log lines cannot be read. `zeek-bridge doctor` quotes one.

      - alert: ZeekBridgeLogGap
        expr: increase(zeek_bridge_gaps_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A log was truncated or deleted before it had been read.

      - alert: ZeekBridgeAlertsUnmatched
        expr: >-
          delta(zeek_bridge_alerts_matched[6h]) / (increase(zeek_bridge_alerts_teaching_total[6h]) > 20) < 0.5
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Only {{ $value | humanizePercentage }} of teaching alerts find their flow.
            `zeek-bridge doctor` checks the clocks.

      - alert: ZeekBridgeUpdateFailed
        expr: increase(zeek_bridge_updates_failed_total[2h]) > 0
        labels: {severity: warning}
        annotations:
          summary: An update failed, and the earlier model version stays in use.

      - alert: ZeekBridgeModelStale
        expr: zeek_bridge_model_age_seconds > 7 * 86400 and zeek_bridge_rolled_back == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The model is {{ $value | humanizeDuration }} old. `zeek-bridge update` says why.

      - alert: ZeekBridgeRejectingMuch
        expr: >-
          increase(zeek_bridge_flows_rejected_total[1d]) / increase(zeek_bridge_flows_read_total[1d]) > 0.5
          and zeek_bridge_model_version > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The model is unsure of {{ $value | humanizePercentage }} of flows. See `zeek-bridge review`.
