package buffer

import (
	"bytes"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLogAgainstModel(t *testing.T) { eachSeed(t, runLogModel) }

// runLogModel has readers come and go at random. Each must get just the messages between.
func runLogModel(t *testing.T, rng *rand.Rand) {
	type reader struct {
		cursor    Cursor
		following bool
		queue     Queue
		want      []byte
	}
	var (
		log     Log
		readers [3]reader
	)
	finish := func(r *reader) {
		if r.following {
			r.cursor.Finish(&r.queue, log.End())
		}
		sameBytes(t, r.want, unsent(t, &r.queue.out))
		r.queue.Discard(r.queue.Len())
		*r = reader{}
	}
	for step := 0; step < 100; step++ {
		p := bytes.Clone(someNoise(rng))
		at := log.Stage(p, 16*kiB)
		for i := range readers {
			switch r := &readers[i]; rng.Intn(8) {
			case 0:
				finish(r) // which must not see the staged message
			case 1:
				if r.following {
					r.cursor.Feed(&r.queue, log.End(), r.queue.Len()+1)
				}
			case 2:
				if !r.following {
					r.cursor, r.following = at, true
				}
			}
			if r := &readers[i]; r.following {
				r.want = append(r.want, p...)
			}
		}
		log.Publish()
		if clear(p); rng.Intn(10) == 0 {
			log.Restart()
		}
	}
	for i := range readers {
		finish(&readers[i])
	}
}

func TestFinishKeepsNoChunkForALittleOfIt(t *testing.T) {
	var log Log
	for i := 0; i < 100; i++ {
		log.Stage(noise[:kiB], miB)
	}
	little, much := log.Stage(noise[:kiB], miB), log.Stage(noise[:miB], miB)
	log.Publish()
	var q Queue
	little.Finish(&q, much.Position())
	require.False(t, q.Last().Shared)
	much.Finish(&q, log.End())
	require.True(t, q.Last().Shared)
}
