apiVersion: v2
name: snowfence
description: Keeps a Redis cache from burying the database behind it
type: application
# A release sets both versions when it packages the chart.
version: 0.0.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
home: https://github.com/snowfence/snowfence
keywords: [redis, valkey, cache, operator]
