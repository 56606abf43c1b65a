# For `promtool test rules`: a sound daemon raises nothing, and each fault raises its own alert.
rule_files: [../../deploy/prometheus-rules.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'up{job="zeek-bridge"}', values: 1x600}
      - {series: zeek_bridge_healthy, values: 1x600}
      - {series: zeek_bridge_lag_seconds, values: 5x600}
      - {series: zeek_bridge_saves_failed_total, values: 3x600}
      - {series: zeek_bridge_updates_failed_total, values: 3x600}
      - {series: zeek_bridge_gaps_total, values: 3x600}
      - {series: zeek_bridge_disk_free_bytes, values: 9000x600}
      - {series: zeek_bridge_disk_wanted_bytes, values: 2000x600}
      - {series: zeek_bridge_suricata_silent, values: 0x600}
      - {series: zeek_bridge_flows_read_total, values: 0+1000x600}
      - {series: zeek_bridge_flows_rejected_total, values: 0+100x600}
      - {series: zeek_bridge_bad_lines_total, values: 0+1x600}
      - {series: zeek_bridge_alerts_teaching_total, values: 0+10x600}
      - {series: zeek_bridge_alerts_matched, values: 0+9x600}
      - {series: zeek_bridge_model_version, values: 1x600}
      - {series: zeek_bridge_model_age_seconds, values: 0+300x600}
      - {series: zeek_bridge_rolled_back, values: 0x600}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2d, exp_samples: []}

  - interval: 5m
    input_series:
      - {series: 'up{job="zeek-bridge"}', values: 0x600}
      - {series: zeek_bridge_healthy, values: 0x600}
      - {series: zeek_bridge_lag_seconds, values: 0+300x600}
      - {series: zeek_bridge_saves_failed_total, values: 0+1x600}
      - {series: zeek_bridge_updates_failed_total, values: 0+1x600}
      - {series: zeek_bridge_gaps_total, values: 0+1x600}
      - {series: zeek_bridge_disk_free_bytes, values: 1000x600}
      - {series: zeek_bridge_disk_wanted_bytes, values: 2000x600}
      - {series: zeek_bridge_suricata_silent, values: 1x600}
      - {series: zeek_bridge_flows_read_total, values: 0+1000x600}
      - {series: zeek_bridge_flows_rejected_total, values: 0+900x600}
      - {series: zeek_bridge_bad_lines_total, values: 0+100x600}
      - {series: zeek_bridge_alerts_teaching_total, values: 0+10x600}
      - {series: zeek_bridge_alerts_matched, values: 0+1x600}
      - {series: zeek_bridge_model_version, values: 1x600}
      - {series: zeek_bridge_model_age_seconds, values: 700000+300x600}
      - {series: zeek_bridge_rolled_back, values: 0x600}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 2d
        exp_samples: [{labels: "{}", value: 12}]
