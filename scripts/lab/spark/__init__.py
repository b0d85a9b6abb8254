"""Spark for tests and benchmarks: a real cluster on loopback, a stand-in without a JVM, and watched attempts."""
