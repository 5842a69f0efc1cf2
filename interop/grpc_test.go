package interop

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/netpoll/netpoll/internal/testkit"
)

type grpcEcho struct {
	pb.UnimplementedTestServiceServer
}

func (grpcEcho) UnaryCall(_ context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: req.GetPayload()}, nil
}

func (grpcEcho) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		req, err := stream.Recv()
		if err == io.EOF {
			return nil
		}
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: req.GetPayload()})
		}
		if err != nil {
			return err
		}
	}
}

func serveGRPC(t *testing.T, l link) (*grpc.Server, pb.TestServiceClient) {
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, grpcEcho{})
	served := testkit.Go(func() error { return server.Serve(l.Listener) })
	conn, err := grpc.NewClient("passthrough:///server",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.dial(ctx, "", "") }))
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, conn.Close())
		server.GracefulStop()
		assert.NoError(t, testkit.Await(t, served))
	})
	return server, pb.NewTestServiceClient(conn)
}

func streamRequest(size int) *pb.StreamingOutputCallRequest {
	return &pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: testkit.Pattern(size)}}
}

func TestGRPCUnary(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		_, client := serveGRPC(t, l)
		ctx := testkit.Context(t)
		var callers sync.WaitGroup
		for _, size := range []int{1, 100, 4096, 70_000, 1 << 20} {
			callers.Go(func() {
				body := testkit.Pattern(size)
				for range 10 {
					resp, err := client.UnaryCall(ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}})
					assert.NoError(t, err)
					assert.True(t, string(body) == string(resp.GetPayload().GetBody()), "%d bytes", size)
				}
			})
		}
		callers.Wait()
	})
}

func TestGRPCStreaming(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		_, client := serveGRPC(t, l)
		stream, err := client.FullDuplexCall(testkit.Context(t))
		require.NoError(t, err)
		const messages = 100
		sent := testkit.Go(func() error {
			for i := range messages {
				if err := stream.Send(streamRequest(i * 1000)); err != nil {
					return err
				}
			}
			return stream.CloseSend()
		})
		for i := range messages {
			resp, err := stream.Recv()
			require.NoError(t, err)
			testkit.SameBytes(t, testkit.Pattern(i*1000), resp.GetPayload().GetBody())
		}
		require.NoError(t, testkit.Await(t, sent))
		_, err = stream.Recv()
		assert.Equal(t, io.EOF, err)
	})
}

func TestGRPCStopEndsOpenStreams(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		server, client := serveGRPC(t, l)
		stream, err := client.FullDuplexCall(testkit.Context(t))
		require.NoError(t, err)
		require.NoError(t, stream.Send(streamRequest(1)))
		_, err = stream.Recv()
		require.NoError(t, err)

		server.Stop()
		_, err = stream.Recv()
		assert.Contains(t, []codes.Code{codes.Unavailable, codes.Canceled}, status.Code(err))
	})
}
