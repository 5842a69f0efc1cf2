package main

import (
	"fmt"
	"sync"

	"github.com/netpoll/netpoll"
)

// A broker has a Group for each channel that has subscribers.
type broker struct {
	mu       sync.Mutex
	channels map[string]*netpoll.Group
}

// publish sends outside the lock, so that a busy channel holds up no other.
// The Group drops a subscriber that falls too far behind.
func (b *broker) publish(channel, message []byte) (subscribers int) {
	b.mu.Lock()
	group := b.channels[string(channel)]
	b.mu.Unlock()
	if group == nil {
		return 0
	}
	subscribers = group.Len()
	group.Send(fmt.Appendf(nil, "*3\r\n$7\r\nmessage\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n", len(channel), channel, len(message), message))
	return subscribers
}

// join sends the confirmation under the lock and before c joins. So no message
// comes ahead of it, and none that is published after it has arrived is missed.
func (b *broker) join(c netpoll.Connection, channel string, confirmation []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := netpoll.Send(c, confirmation); err != nil {
		return err
	}
	if b.channels[channel] == nil {
		b.channels[channel] = new(netpoll.Group)
	}
	return b.channels[channel].Add(c)
}

// leave forgets a channel once its last subscriber has left.
func (b *broker) leave(c netpoll.Connection, channel string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if group := b.channels[channel]; group != nil {
		if group.Remove(c); group.Len() == 0 {
			delete(b.channels, channel)
		}
	}
}

func (s *session) subscribe(channels [][]byte) {
	err := s.conn.Writer().Flush() // Send would overtake the replies that are still in the Writer
	for ; err == nil && len(channels) > 0; channels = channels[1:] {
		channel := string(channels[0])
		s.subscribed[channel] = true
		err = s.broker.join(s.conn, channel, s.confirmation("subscribe", channel))
	}
	if err != nil {
		s.conn.Close()
	}
}

// unsubscribe leaves the channels, or every channel if none is named.
func (s *session) unsubscribe(channels [][]byte, r reply) {
	if len(channels) == 0 {
		for channel := range s.subscribed {
			channels = append(channels, []byte(channel))
		}
	}
	if len(channels) == 0 {
		r.raw("*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0\r\n")
	}
	for _, name := range channels {
		channel := string(name)
		delete(s.subscribed, channel)
		s.broker.leave(s.conn, channel)
		r.raw(string(s.confirmation("unsubscribe", channel)))
	}
}

func (s *session) confirmation(command, channel string) []byte {
	return fmt.Appendf(nil, "*3\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n:%d\r\n", len(command), command, len(channel), channel, len(s.subscribed))
}

// onClose is only for the broker's map: a closed connection leaves its Groups by itself.
func (s *session) onClose(c netpoll.Connection) error {
	for channel := range s.subscribed {
		s.broker.leave(c, channel)
	}
	return nil
}
