// Package interop holds only tests. They run the library under code written for
// package net or for cloudwego/netpoll, and install it as a user would.
package interop
