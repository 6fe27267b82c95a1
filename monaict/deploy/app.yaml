%YAML 1.2
---
application:
  title: monaict CT denoising
  version: 0.3.0
  inputFormats: ["file"]
  outputFormats: ["file"]

resources:
  cpu: 2
  gpu: 0
  memory: 4Gi
