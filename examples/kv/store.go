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
