resources: [subsystems.yaml]
