apiVersion: v2
name: shop
description: A workload for tests to upgrade and roll back.
version: 1.0.0
