AWSTemplateFormatVersion: "2010-09-09"
Description: kafkapush on Fargate, pushing one MSK topic to a webhook. It logs in to MSK with its task role.

Parameters:
  Image:
    Type: String
    Description: The kafkapush image, in ECR.
  Cluster:
    Type: String
    Description: The ECS cluster.
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets that reach MSK, the webhook, ECR, Secrets Manager and CloudWatch Logs.
  SecurityGroups:
    Type: List<AWS::EC2::SecurityGroup::Id>
    Description: Groups that MSK admits on port 9098.
  MskClusterName:
    Type: String
  Brokers:
    Type: String
    Description: The cluster's bootstrap brokers for IAM.
  Topic:
    Type: String
  DeadLetterTopic:
    Type: String
  Group:
    Type: String
  WebhookUrl:
    Type: String
  WebhookTokenArn:
    Type: String
    Description: The Secrets Manager secret that holds the webhook's bearer token.
  Tasks:
    Type: Number
    Default: 2
    Description: More tasks than partitions would idle.

Resources:
  Service:
    Type: AWS::ECS::Service
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref Task
      LaunchType: FARGATE
      DesiredCount: !Ref Tasks
      DeploymentConfiguration:
        DeploymentCircuitBreaker: {Enable: true, Rollback: true}
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: !Ref Subnets
          SecurityGroups: !Ref SecurityGroups

  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "256"
      Memory: "512"
      TaskRoleArn: !GetAtt TaskRole.Arn
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      ContainerDefinitions:
        - Name: kafkapush
          Image: !Ref Image
          ReadonlyRootFilesystem: true
          Environment:
            - {Name: KAFKA_BROKERS, Value: !Ref Brokers}
            - {Name: KAFKA_SASL_MECHANISM, Value: aws-msk-iam}
            - {Name: KAFKA_TOPICS, Value: !Ref Topic}
            - {Name: KAFKA_GROUP, Value: !Ref Group}
            - {Name: DEAD_LETTER_TOPIC, Value: !Ref DeadLetterTopic}
            - {Name: WEBHOOK_URL, Value: !Ref WebhookUrl}
            # Longer than WEBHOOK_TIMEOUT, so that a stop repeats nothing, and shorter than StopTimeout.
            - {Name: SHUTDOWN_TIMEOUT, Value: 40s}
          Secrets:
            - {Name: WEBHOOK_TOKEN, ValueFrom: !Ref WebhookTokenArn}
          StopTimeout: 45
          PortMappings:
            - ContainerPort: 8080
          # ECS ignores the image's own check, and CMD-SHELL would need a shell.
          HealthCheck:
            Command: [CMD, /kafkapush, health]
            Interval: 10
            StartPeriod: 10
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: kafkapush

  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ecs-tasks.amazonaws.com}}
      Policies:
        - PolicyName: kafka
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: kafka-cluster:Connect
                Resource: !Sub arn:${AWS::Partition}:kafka:${AWS::Region}:${AWS::AccountId}:cluster/${MskClusterName}/*
              - Effect: Allow
                Action: ["kafka-cluster:DescribeGroup", "kafka-cluster:AlterGroup"]
                Resource: !Sub arn:${AWS::Partition}:kafka:${AWS::Region}:${AWS::AccountId}:group/${MskClusterName}/*/${Group}
              - Effect: Allow
                Action: ["kafka-cluster:DescribeTopic", "kafka-cluster:DescribeTopicDynamicConfiguration", "kafka-cluster:ReadData"]
                Resource: !Sub arn:${AWS::Partition}:kafka:${AWS::Region}:${AWS::AccountId}:topic/${MskClusterName}/*/${Topic}
              - Effect: Allow
                Action: ["kafka-cluster:DescribeTopic", "kafka-cluster:DescribeTopicDynamicConfiguration", "kafka-cluster:WriteData"]
                Resource: !Sub arn:${AWS::Partition}:kafka:${AWS::Region}:${AWS::AccountId}:topic/${MskClusterName}/*/${DeadLetterTopic}

  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ecs-tasks.amazonaws.com}}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy
      Policies:
        - PolicyName: secrets
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref WebhookTokenArn}

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30
