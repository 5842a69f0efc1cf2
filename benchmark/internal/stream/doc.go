// Package stream gives code written for net.Conn the listener and dialer of this library or,
// under the build tag stdnet, those of package net.
package stream
