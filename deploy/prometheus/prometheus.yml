global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# One job holds all selectors and trainers of a prefix: dashboards and alerts total by job.
scrape_configs:
  - job_name: upperhand
    static_configs:
      - targets: ["selector:6066", "trainer:6067"]
