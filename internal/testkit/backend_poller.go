//go:build !netpoll_portable && !windows

package testkit

// Portable reports whether connections run on package net, not on a poller.
const Portable = false
