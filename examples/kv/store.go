package main

import (
	"math"
	"strconv"
	"sync"
)

// A store holds strings, as those cannot change while a reply refers to them.
type store struct {
	mu     sync.RWMutex
	values map[string]string
}

// execute runs one command. Its words are on loan, so it copies those it keeps.
func (db *store) execute(words [][]byte, r reply) {
	if len(words) == 0 {
		return
	}
	switch name, args := words[0], words[1:]; {
	case is(name, "get") && len(args) == 1:
		db.get(args[0], r)
	case is(name, "set") && len(args) == 2:
		db.set(args[0], args[1], r)
	case is(name, "incr") && len(args) == 1:
		db.incr(args[0], r)
	case is(name, "del") && len(args) > 0:
		db.del(args, r)
	case is(name, "ping") && len(args) == 0:
		r.raw("+PONG\r\n")
	case is(name, "ping") && len(args) == 1:
		r.bulk(string(args[0]))
	default:
		r.raw("-ERR unknown command, or wrong number of arguments\r\n")
	}
}

// is reports whether word spells the lower-case name, in either case.
func is(word []byte, name string) bool {
	if len(word) != len(name) {
		return false
	}
	for i, b := range word {
		if b|0x20 != name[i] {
			return false
		}
	}
	return true
}

func (db *store) get(key []byte, r reply) {
	db.mu.RLock()
	defer db.mu.RUnlock()
	if value, ok := db.values[string(key)]; ok {
		r.bulk(value)
	} else {
		r.raw("$-1\r\n")
	}
}

func (db *store) set(key, value []byte, r reply) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.values[string(key)] = string(value)
	r.raw("+OK\r\n")
}

func (db *store) incr(key []byte, r reply) {
	db.mu.Lock()
	defer db.mu.Unlock()
	value, ok := db.values[string(key)]
	if !ok {
		value = "0"
	}
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n == math.MaxInt64 {
		r.raw("-ERR value is not an integer or out of range\r\n")
		return
	}
	db.values[string(key)] = strconv.FormatInt(n+1, 10)
	r.integer(n + 1)
}

func (db *store) del(keys [][]byte, r reply) {
	db.mu.Lock()
	defer db.mu.Unlock()
	before := len(db.values)
	for _, key := range keys {
		delete(db.values, string(key))
	}
	r.integer(int64(before - len(db.values)))
}
