global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # Each replica by its own address: scraped through a load balancer, counters would jump.
  - job_name: demur
    dns_sd_configs:
      - { names: [demur-replicas], type: A, port: 8000, refresh_interval: 10s }
